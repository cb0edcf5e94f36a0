package acceptance

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// unevenly lists each message after a pause of its own, so that any two that run at once may swap.
func unevenly(log *routetest.Log) warren.HandlerFunc {
	return func(ctx context.Context, m *warren.Message) error {
		time.Sleep(rand.N(2 * time.Millisecond))
		return log.Handle(ctx, m)
	}
}

func TestRetryKeepsTheOrderOfItsKey(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		sent := keyed(1, 0, 5)
		g.send(sent...)
		var ran routetest.Log
		in := g.instance()
		in.Use(middleware.Standard(routetest.Quick)...)
		in.HandleFunc(g.queue, func(_ context.Context, m *warren.Message) error {
			if ran.Add(string(m.Body)); string(m.Body) == "0:1" && m.Attempt == 1 || string(m.Body) == "0:3" {
				return errDeclined
			}
			return nil
		}, byKey, warren.Concurrency(4))
		in.start()
		routetest.Equal(t, ran.Await(t, 8), "0:0", "0:1", "0:1", "0:2", "0:3", "0:3", "0:3", "0:4")
		if dead := rt.Take(t, g, g.queue+".dlq", 1)[0]; dead.Headers[broker.HeaderFailedAttempts] != int64(3) {
			t.Errorf("the dead letter has %v", dead.Headers)
		}
	})
}

// The key that waits has more messages than a window holds at first.
func TestWaitingKeyHoldsNoWorkerAndNoOtherKey(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		sent := keyed(2, 0, 400)
		g.send(sent...)
		var handled routetest.Log
		in := g.instance()
		in.Use(middleware.Standard()...)
		in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
			if string(m.Body) == sent[0] {
				return warren.RetryAfter(errDeclined, time.Hour)
			}
			return handled.Handle(ctx, m)
		}, byKey)
		in.start()
		others := slices.DeleteFunc(slices.Clone(sent), func(body string) bool { return keyOf(body) == "0" })
		routetest.Equal(t, handled.Await(t, 200), others...)
		in.stopCleanly()
		g.left(200, 0)
	})
}

func TestInstancesTakeTurnsOnAQueueWithNoSettings(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		var handled routetest.Log
		var instances []*instance
		for range 3 {
			in := g.instance()
			in.Handle(g.queue, unevenly(&handled), byKey, warren.Concurrency(8))
			instances = append(instances, in.start())
		}
		var sent []string
		for ; len(instances) > 0; instances = instances[1:] {
			stoppedAt := time.Now()
			rt.Eventually(t, "an instance consumes", func() bool {
				i := slices.IndexFunc(instances, func(in *instance) bool { return in.route().State == warren.RouteConsuming })
				if i >= 0 {
					instances[0], instances[i] = instances[i], instances[0]
				}
				return i >= 0
			})
			if took := time.Since(stoppedAt); took > 2*time.Second {
				t.Errorf("taking over took %v", took)
			}
			for _, in := range instances[1:] {
				if h := in.Health(); !h.Ready || h.Routes[0].State != warren.RouteStandby {
					t.Errorf("an instance that waits has health %+v", h)
				}
			}
			more := keyed(3, len(sent), 200)
			g.send(more...)
			sent = append(sent, more...)
			if handled.Await(t, len(sent)-100); len(instances) == 1 {
				inKeyOrder(t, &handled, sent)
			}
			instances[0].stopCleanly()
		}
		routetest.Same(t, handled.All(), sent...)
	})
}

// Each release stops after ten messages, which leaves the rest of its window to the next.
func TestCleanRestartsKeepOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		singleActive bool
		releases     [][]warren.RouteOption
	}{
		"single active consumer": {true, [][]warren.RouteOption{{}}},
		"changing options": {false, [][]warren.RouteOption{
			{warren.Concurrency(32)}, {warren.Prefetch(1)}, {warren.Prefetch(300)}, {}, {warren.Prefetch(20), warren.Concurrency(4)},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, sent := newRig(t, topology.Queue{SingleActiveConsumer: &c.singleActive, Delays: new(false)}), keyed(1, 0, 600)
			g.send(sent...)
			var handled routetest.Log
			const restarts = 25 // more than the delivery limit
			for i := range restarts + 1 {
				enough := len(handled.All()) + 10
				in := g.instance()
				in.Use(middleware.Standard(middleware.RetryPolicy{InPlace: true})...)
				in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
					if handled.Add(string(m.Body)); i < restarts && len(handled.All()) == enough {
						<-warren.Stopping(ctx)
					}
					return nil
				}, append(c.releases[i%len(c.releases)], byKey)...)
				if in.start(); i < restarts {
					handled.Await(t, enough)
					in.stopCleanly()
				}
			}
			inKeyOrder(t, &handled, sent)
			g.left(0, 0)
		})
	}
}

func TestShutdownDuringTheRetryWaitOfAnOrderedBatch(t *testing.T) {
	t.Parallel()
	for name, inPlace := range map[string]bool{"by default": false, "in place": true} {
		t.Run(name, func(t *testing.T) {
			g, sent := newRig(t, topology.Queue{}), keyed(1, 0, 30)
			g.send(sent...)
			var handled routetest.Log
			var failed atomic.Bool
			release := func(fails bool) *instance {
				in := g.instance()
				in.Use(middleware.Standard(middleware.RetryPolicy{Initial: time.Hour, InPlace: inPlace})...)
				in.HandleBatch(g.queue, warren.Batch{Size: 10, Wait: time.Second}, eachOf(func(ctx context.Context, m *warren.Message) error {
					if fails && string(m.Body) == sent[0] {
						failed.Store(true)
						return errDeclined
					}
					return handled.Handle(ctx, m)
				}), byKey)
				return in.start()
			}
			first := release(true)
			rt.Eventually(t, "the batch fails", failed.Load)
			first.stopCleanly()
			release(false)
			inKeyOrder(t, &handled, sent)
		})
	}
}

func TestRunSaysWhichPermissionOrderNeeds(t *testing.T) {
	t.Parallel()
	vhost := rt.NewVHost(t)
	g := newRigAt(t, vhost.URL, "ledger", topology.Queue{Delays: new(false)})
	_, g.url = vhost.User(`^(ledger|ledger\.dlq|warren\.dlx)$`, ".*", ".*")
	in := g.instance()
	in.Handle(g.queue, new(routetest.Log), byKey)
	ctx, cancel := context.WithTimeout(t.Context(), rt.Patience)
	defer cancel()
	if err := in.Run(ctx); err == nil || !strings.Contains(err.Error(), "ledger.order.warren-lock") || !strings.Contains(err.Error(), "SingleActiveConsumer") {
		t.Errorf("Run: %v; want it to name the lock's queue and the setting that does without", err)
	}
}
