package warren

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestWindowFor(t *testing.T) {
	for _, tc := range []struct {
		load
		want int
	}{
		{load{floor: 1, workers: 1, perMessage: time.Microsecond, bodySize: 256}, 2048},
		{load{floor: 1, workers: 1, perMessage: time.Millisecond, bodySize: 256}, 101},
		{load{floor: 1, workers: 1, perMessage: 200 * time.Millisecond, bodySize: 256}, 1},
		{load{floor: 64, workers: 64, perMessage: time.Second, bodySize: 256}, 70},
		{load{floor: 1, workers: 1, perMessage: time.Microsecond, bodySize: 1 << 20}, 33},
		{load{floor: 5000, workers: 1, perMessage: time.Microsecond}, 10_000},
	} {
		if got := windowFor(tc.load); got != tc.want {
			t.Errorf("%+v: got %d, want %d", tc.load, got, tc.want)
		}
	}
}

func TestWindowIsBoundedAndShrinksWithCost(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 10_000 {
		workers := 1 + random.IntN(1000)
		l := load{workers * (1 + random.IntN(8)), workers, time.Duration(1) << random.IntN(42), 1 << random.IntN(27)}
		slower, larger := l, l
		slower.perMessage, larger.bodySize = 2*l.perMessage, 2*l.bodySize
		ahead := windowFor(l) - l.floor
		if ahead < 0 || ahead*l.bodySize > windowBytes || time.Duration(ahead)*l.perMessage > horizon*time.Duration(workers) ||
			windowFor(slower) > windowFor(l) || windowFor(larger) > windowFor(l) {
			t.Fatalf("%+v: %d", l, windowFor(l))
		}
	}
}
