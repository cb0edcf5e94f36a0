package acceptance

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
)

// These tests take hours, so they run on the memory broker and a fake clock.

// watchedBroker counts subscriptions to the queue "q", and can show an alarm.
type watchedBroker struct {
	*memory.Broker
	subscriptions atomic.Int64
	alarm         atomic.Bool
}

func (b *watchedBroker) Consume(ctx context.Context, queue string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	if queue == "q" {
		b.subscriptions.Add(1)
	}
	return b.Broker.Consume(ctx, queue, window, deliver)
}

func (b *watchedBroker) Status() broker.Status {
	status := b.Broker.Status()
	if b.alarm.Load() {
		status.Blocked = "low on memory"
	}
	return status
}

func onFakeClock(t *testing.T, q topology.Queue, test func(*testing.T, *watchedBroker, *routetest.Rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := &watchedBroker{Broker: memory.New()}
		t.Cleanup(func() { _ = b.Close() })
		b.SetPolicy(memory.Policy{ConsumerTimeout: 30 * time.Minute})
		test(t, b, routetest.New(t, b, "q", q))
	})
}

var (
	unlogged = warren.Logger(slog.New(slog.DiscardHandler))
	byPrefix = warren.OrderBy(func(m *warren.Message) string {
		key, _, _ := strings.Cut(string(m.Body), "/")
		return key
	})
)

func TestABlockedKeyDoesNotDrawItsWholeQueueIntoMemory(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, _ *watchedBroker, g *routetest.Rig) {
		g.Send(strings.Fields(strings.Repeat("a/ ", 30_000))...)
		r := g.Router(unlogged)
		r.HandleFunc("q", func(context.Context, *warren.Message) error { return warren.RetryAfter(errDeclined, 5*time.Hour) }, byPrefix)
		rt.Run(t, r)
		time.Sleep(35 * time.Minute)
		if h := r.Health().Routes[0]; h.InFlight < 16_000 || h.InFlight > 25_000 || h.State != warren.RouteConsuming || h.Waiting == "" {
			t.Errorf("%+v", h)
		}
	})
}

func TestAFixedWindowComesBackInOneStep(t *testing.T) {
	onFakeClock(t, topology.Queue{SingleActiveConsumer: new(true)}, func(t *testing.T, b *watchedBroker, g *routetest.Rig) {
		g.Send(routetest.Numbers(3000)...)
		var slow atomic.Bool
		r := g.Router(unlogged)
		r.HandleFunc("q", func(context.Context, *warren.Message) error {
			if time.Sleep(5 * time.Millisecond); !slow.Swap(true) {
				time.Sleep(4 * time.Second)
			}
			return nil
		})
		rt.Run(t, r)
		time.Sleep(3 * time.Second)
		b.Disconnect(time.Millisecond)
		time.Sleep(12 * time.Second)
		if n, window := b.subscriptions.Load(), r.Health().Routes[0].Window; n > 3 || window != 64 {
			t.Errorf("after %d subscriptions the window is %d", n, window)
		}
	})
}

func TestARefusedMoveToTheHoldingQueueDelaysNoLaterOne(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, b *watchedBroker, g *routetest.Rig) {
		handled := make(chan time.Time)
		r := g.Router(unlogged)
		r.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
			if string(m.Body) == "quick/" {
				handled <- time.Now()
			} else if m.Attempt == 1 {
				return warren.RetryAfter(errDeclined, 18*time.Minute)
			}
			return nil
		}, byPrefix)
		rt.Run(t, r)
		b.alarm.Store(true)
		g.Send("a/")
		time.Sleep(17 * time.Minute)
		b.alarm.Store(false)
		time.Sleep(10 * time.Minute)
		g.Send("b/")
		for range 17 * 12 {
			sent := time.Now()
			g.Send("quick/")
			if waited := (<-handled).Sub(sent); waited > time.Second {
				t.Fatalf("another key waited for %v", waited)
			}
			time.Sleep(5 * time.Second)
		}
	})
}

func TestLongJobsFinishWhilePartitionsWaitForAWorker(t *testing.T) {
	for name, c := range map[string]struct {
		job   time.Duration
		queue topology.Queue
	}{
		"the broker's timeout": {7 * time.Minute, topology.Queue{Partitions: 8}},
		"the queue's timeout":  {time.Hour, topology.Queue{Partitions: 2, Arguments: topology.Arguments{"x-consumer-timeout": 3 * 3600_000}}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, c.queue, func(t *testing.T, b *watchedBroker, g *routetest.Rig) {
				if c.queue.Arguments != nil {
					b.SetPolicy(memory.Policy{})
					for _, q := range must(g.Router().Topology().Resolve()).Queues {
						if q.Role == topology.RolePartition && q.Arguments["x-consumer-timeout"] == nil {
							t.Errorf("queue %q has the broker's timeout", q.Name)
						}
					}
				}
				jobs := int(3 * time.Hour / c.job)
				g.Send(routetest.Numbers(jobs)...)
				var finished atomic.Int64
				r := g.Router(unlogged)
				r.HandleFunc("q", func(ctx context.Context, m *warren.Message) error {
					select {
					case <-time.After(c.job):
						finished.Add(1)
					case <-ctx.Done():
						t.Errorf("job %s was cancelled: %v", m.Body, context.Cause(ctx))
					}
					return nil
				}, byPrefix)
				rt.Run(t, r)
				if time.Sleep(3*time.Hour + time.Minute); finished.Load() != int64(jobs) {
					t.Errorf("%d of %d finished", finished.Load(), jobs)
				}
			})
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestOneHungHandlerOfAnOrderedRouteFailsLiveness(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, _ *watchedBroker, g *routetest.Rig) {
		g.Send("a/0", "a/1")
		release := make(chan struct{})
		defer close(release)
		r := g.Router(unlogged)
		r.HandleFunc("q", func(context.Context, *warren.Message) error { <-release; return nil }, byPrefix, warren.Concurrency(4))
		rt.Run(t, r)
		if time.Sleep(29 * time.Minute); !r.Health().Live {
			t.Error("it is not live within the consumer timeout")
		}
		if time.Sleep(3 * time.Minute); r.Health().Live {
			t.Error("it is still live")
		}
	})
}

func TestSlowJobsGoOnWhereTheConsumerCannotBeClosed(t *testing.T) {
	q := topology.Queue{AutoDelete: new(true), SingleActiveConsumer: new(true)}
	onFakeClock(t, q, func(t *testing.T, _ *watchedBroker, g *routetest.Rig) {
		g.Send(routetest.Numbers(40)...)
		var done routetest.Log
		r := g.Router(unlogged)
		r.HandleFunc("q", func(ctx context.Context, m *warren.Message) error {
			time.Sleep(time.Minute)
			return done.Handle(ctx, m)
		})
		rt.Run(t, r)
		time.Sleep(41 * time.Minute)
		routetest.Equal(t, done.All(), routetest.Numbers(40)...)
	})
}

func TestSmallMessagesBehindOneThatDoesNotFitAreNotHarmed(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, _ *watchedBroker, g *routetest.Rig) {
		var done routetest.Log
		r := g.Router(unlogged, warren.MemoryLimit(1<<20))
		r.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
			if len(m.Body) > 100 {
				time.Sleep(20 * time.Second)
			}
			done.Add(fmt.Sprint(len(m.Body)))
			return nil
		}, warren.Concurrency(100))
		rt.Run(t, r)
		large := strings.Repeat("x", 600<<10)
		g.Send(append([]string{large, large}, routetest.Numbers(300)...)...)
		if time.Sleep(time.Minute); len(done.All()) != 302 {
			t.Errorf("%d of 302 were handled", len(done.All()))
		}
		g.Left(0, 0)
	})
}

func TestTheWindowOfASteadyHandlerSettles(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, _ *watchedBroker, g *routetest.Rig) {
		g.Send(routetest.Numbers(5000)...)
		windows := []int{0}
		r := g.Router(unlogged)
		r.HandleFunc("q", func(context.Context, *warren.Message) error {
			if window := r.Health().Routes[0].Window; window != windows[len(windows)-1] {
				windows = append(windows, window)
			}
			time.Sleep(10 * time.Microsecond)
			return nil
		})
		stop := rt.Run(t, r)
		time.Sleep(time.Second)
		rt.Must(t, stop())
		if last := windows[len(windows)-1]; len(windows) > 5 || last < 500 || last >= 1000 {
			t.Errorf("the window went %v", windows)
		}
	})
}
