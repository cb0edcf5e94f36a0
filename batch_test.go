package warren_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// batchNote logs each batch as its bodies, joined by spaces.
func batchNote(seen *routetest.Log) func(context.Context, []*warren.Message) error {
	return func(_ context.Context, msgs []*warren.Message) error {
		seen.Add(strings.Join(routetest.Bodies(msgs), " "))
		return nil
	}
}

func TestBatchesAreFullAndInQueueOrder(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		sent := routetest.Numbers(1000)
		g.Send(sent...)
		var seen routetest.Log
		r := g.Router()
		r.Use(middleware.Standard()...)
		r.HandleBatch(g.Queue, warren.Batch{Size: 50, Wait: time.Hour}, batchNote(&seen))
		stop := rabbittest.Run(t, r)
		var want []string
		for batch := range slices.Chunk(sent, 50) {
			want = append(want, strings.Join(batch, " "))
		}
		routetest.Equal(t, seen.Await(t, 20), want...)
		rabbittest.Must(t, stop())
		g.Left(0, 0)
	})
}

func TestBatchGoesPartialAfterItsWait(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		const wait = 200 * time.Millisecond
		var seen routetest.Log
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 50, Wait: wait}, batchNote(&seen), warren.Concurrency(3))
		rabbittest.Run(t, r)
		for i, body := range routetest.Numbers(3) {
			start := time.Now()
			g.Send(body)
			seen.Await(t, i+1)
			if took := time.Since(start); took < wait {
				t.Errorf("a batch of one went after %v", took)
			}
		}
		routetest.Equal(t, seen.All(), "0", "1", "2")
	})
}

func TestBatchIsFlushedAtShutdown(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var seen routetest.Log
		r := g.Router()
		r.Use(middleware.Standard()...)
		r.HandleBatch(g.Queue, warren.Batch{Size: 50, Wait: time.Hour}, batchNote(&seen))
		stop := rabbittest.Run(t, r)
		g.Send("a", "b", "c")
		g.Holding(r, 3)
		rabbittest.Must(t, stop())
		routetest.Equal(t, seen.All(), "a b c")
		g.Left(0, 0)
	})
}

func TestBatchGivesEachMessageItsOwnOutcome(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("in place ", inPlace), func(t *testing.T) {
			routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
				g.Send("good", "flaky", "bad", "hopeless", "junk", "filtered")
				var seen routetest.Log
				policy := routetest.Quick
				policy.InPlace = inPlace
				r := g.Router()
				r.Use(middleware.Standard(policy)...)
				r.Use(func(next warren.Handler) warren.Handler {
					return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
						if string(m.Body) == "filtered" {
							return nil
						}
						return next.Handle(ctx, m)
					})
				})
				r.HandleBatch(g.Queue, warren.Batch{Size: 6, Wait: 20 * time.Millisecond}, func(_ context.Context, msgs []*warren.Message) error {
					failed := warren.BatchError{}
					for i, m := range msgs {
						seen.Add(fmt.Sprintf("%s%d", m.Body, m.Attempt))
						switch body := string(m.Body); {
						case body == "bad", body == "flaky" && m.Attempt == 1:
							failed[i] = errors.New(body)
						case body == "hopeless":
							failed[i] = warren.Permanent(errors.New(body))
						case body == "junk":
							failed[i] = warren.Discard(nil)
						}
					}
					return failed
				})
				stop := rabbittest.Run(t, r)
				seen.Await(t, 8)
				for _, m := range g.Dead(2) {
					if cause := m.Headers[broker.HeaderException]; cause != string(m.Body) {
						t.Errorf("%s has the cause %q", m.Body, cause)
					}
				}
				rabbittest.Must(t, stop())
				routetest.Same(t, seen.All(), "good1", "flaky1", "flaky2", "bad1", "bad2", "bad3", "hopeless1", "junk1")
				g.Left(0, 0)
			})
		})
	}
}

func TestBatchThatAlwaysFailsGivesEachMessageTheCause(t *testing.T) {
	for cause, fail := range map[string]func() error{
		"disk full":                 func() error { return errors.New("disk full") },
		"panic: oops":               func() error { panic("oops") },
		"message 2 of a batch of 2": func() error { return warren.BatchError{2: io.EOF} },
		"rollback":                  func() error { return errors.Join(warren.BatchError{0: io.EOF}, errors.New("rollback")) },
	} {
		t.Run(cause, func(t *testing.T) {
			routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
				g.Send("a", "b")
				r := g.Router()
				r.Use(middleware.DeadLetter())
				r.HandleBatch(g.Queue, warren.Batch{Size: 2, Wait: time.Hour}, func(context.Context, []*warren.Message) error { return fail() })
				rabbittest.Run(t, r)
				for _, m := range g.Dead(2) {
					if got := fmt.Sprint(m.Headers[broker.HeaderException]); !strings.Contains(got, cause) {
						t.Errorf("%s has the cause %q", m.Body, got)
					}
				}
			})
		})
	}
}

func TestBatchesRunConcurrently(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send(routetest.Numbers(6)...)
		var seen routetest.Log
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 2, Wait: time.Hour}, func(ctx context.Context, msgs []*warren.Message) error {
			defer func() { <-warren.Stopping(ctx) }()
			return batchNote(&seen)(ctx, msgs)
		}, warren.Concurrency(3))
		rabbittest.Run(t, r)
		routetest.Same(t, seen.Await(t, 3), "0 1", "2 3", "4 5")
	})
}

func TestBatchMistakesFailAtTheStart(t *testing.T) {
	ten := warren.Batch{Size: 10, Wait: time.Second}
	for _, c := range []struct {
		want  string
		batch warren.Batch
		opts  []warren.RouteOption
	}{
		{"positive Size and Wait", warren.Batch{Size: 10}, nil},
		{"positive Size and Wait", warren.Batch{Wait: time.Second}, nil},
		{"Prefetch(9) is below the 10", ten, []warren.RouteOption{warren.Prefetch(9)}},
		{"the broker's limit", ten, []warren.RouteOption{warren.Concurrency(7000)}},
	} {
		r := routetest.Memory(t, topology.Queue{}).Router()
		r.HandleBatch("q", c.batch, batchNote(nil), c.opts...)
		routetest.Refused(t, r, c.want)
	}
}
