package deadletter_test

import (
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// show looks at the letters that f selects, and returns a filter for just those.
func (x *fixture) show(f deadletter.Filter) deadletter.Filter {
	x.t.Helper()
	shown := &deadletter.Selection{}
	for _, l := range x.letters(f) {
		shown.Add(l.Ref())
	}
	return deadletter.Filter{Only: shown}
}

func (x *fixture) discard(f deadletter.Filter, want int) {
	x.t.Helper()
	if n, err := x.Discard(x.t.Context(), f); err != nil || n != want {
		x.t.Fatalf("discarded %d, %v; want %d", n, err, want)
	}
}

func TestOnlyShownLettersGoAndOnlyOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, x *fixture) {
		x.fill(60)
		shown := x.show(deadletter.Filter{})
		x.replay(deadletter.Filter{Limit: 30}, 30)
		for id := 100; id < 125; id++ {
			x.add(x.letter(id, "a new cause"))
		}
		sameIDs(t, x.ids(shown), span(30, 60))
		x.discard(shown, 30)
		x.discard(shown, 0)
		x.holds(span(100, 125))
		if left := shown.Only.Len(); left != 30 {
			t.Errorf("the selection has %d letters, want the 30 that had left", left)
		}
	})
}

func TestLettersThatOvertakeWereNotShown(t *testing.T) {
	x := newFixture(t, topology.Queue{Type: topology.Classic, MaxPriority: 9})
	x.fill(5)
	shown := x.show(deadletter.Filter{})
	urgent := x.letter(9, "timeout")
	urgent.Priority = 9
	x.add(urgent)
	x.replay(shown, 5)
	x.holds([]int{9})
}

func TestANewLetterWithTheSameContentWasNotShown(t *testing.T) {
	eachKind(t, func(t *testing.T, x *fixture) {
		twin := x.letter(1, "timeout")
		twin.Timestamp = time.Unix(1e9, 0)
		x.add(twin, twin, twin)
		shown := x.show(deadletter.Filter{})
		x.replay(deadletter.Filter{Limit: 1}, 1)
		x.add([]*broker.Message{twin, twin}...)
		rabbittest.AwaitDepth(t, x.Broker, x.Name, 4)
		x.discard(shown, 2)
		x.holds([]int{1, 1})
	})
}
