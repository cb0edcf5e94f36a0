package acceptance

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// gateway takes ten payments and then answers 429 for a while.
type gateway struct {
	paid routetest.Log

	mu              sync.Mutex
	taken, refusals int
	reopens         time.Time
}

func (gw *gateway) pay(ctx context.Context, m *warren.Message) error {
	gw.mu.Lock()
	defer gw.mu.Unlock()
	if m.Attempt != 1 {
		return warren.Permanent(errDeclined)
	}
	if left := time.Until(gw.reopens); left > 0 {
		gw.refusals++
		return warren.Throttle(errDeclined, left)
	}
	if gw.taken++; gw.taken%10 == 0 {
		gw.reopens = time.Now().Add(100 * time.Millisecond)
	}
	return gw.paid.Handle(ctx, m)
}

func TestThrottlePaysEveryOrder(t *testing.T) {
	t.Parallel()
	const workers = 4
	for name, c := range map[string]struct {
		opts    []warren.RouteOption
		ordered bool
	}{
		"one at a time": {ordered: true},
		"ordered":       {[]warren.RouteOption{byKey, warren.Concurrency(workers)}, true},
		"with a breaker": {opts: []warren.RouteOption{
			warren.Concurrency(workers), warren.With(middleware.Breaker(middleware.BreakerPolicy{Failures: 1, Cooldown: time.Hour})),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, sent, gw := newRig(t, topology.Queue{}), keyed(7, 0, 200), new(gateway)
			g.send(sent...)
			in := g.instance()
			in.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 1})...)
			in.HandleFunc(g.queue, gw.pay, c.opts...)
			in.start()
			if routetest.Same(t, gw.paid.Await(t, 200), sent...); c.ordered {
				inKeyOrder(t, &gw.paid, sent)
			}
			in.stopCleanly()
			if g.left(0, 0); gw.refusals > 20*2*workers {
				t.Errorf("the gateway was asked %d times while it was closed", gw.refusals)
			}
		})
	}
}

func TestThrottleShowsInHealthAndDoesNotHoldUpShutdown(t *testing.T) {
	g := newRig(t, topology.Queue{})
	g.send(routetest.Numbers(10)...)
	var calls routetest.Log
	in := g.instance(warren.DrainTimeout(time.Hour))
	in.HandleFunc(g.queue, func(_ context.Context, m *warren.Message) error {
		calls.Add(string(m.Body))
		return warren.Throttle(errDeclined, 24*time.Hour)
	})
	in.start().await(warren.RouteThrottled)
	rt.Eventually(t, "health says why nothing runs", func() bool { return in.route().Waiting != "" })
	in.stopCleanly()
	g.left(10, 0)
	routetest.Equal(t, calls.All(), "0")
}
