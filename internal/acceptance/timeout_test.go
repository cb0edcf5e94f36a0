package acceptance

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// The test has a node of its own, since a broker checks the timeout only once a minute by default.
func TestConsumerTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 5 * time.Second
	node := rt.Node(t, &servers.RabbitMQ{Advanced: `[{rabbit, [{channel_tick_interval, 250}]}].`})
	newRig := func(t *testing.T, name string, q topology.Queue) *rig {
		t.Parallel()
		q.Arguments = topology.Arguments{"x-consumer-timeout": timeout.Milliseconds()}
		return newRigAt(t, node.URL(), name, q)
	}

	t.Run("a job that fits it finishes", func(t *testing.T) {
		g := newRig(t, "fits", topology.Queue{SingleActiveConsumer: new(true)})
		g.send(routetest.Numbers(4)...)
		var ended routetest.Log
		in := g.instance()
		in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
			if !wait.Sleep(ctx, timeout*6/10) {
				ended.Add("cancelled")
				return ctx.Err()
			}
			return ended.Handle(ctx, m)
		})
		in.start()
		routetest.Same(t, ended.Await(t, 4), routetest.Numbers(4)...)
	})

	for name, mark := range map[string]func(error, time.Duration) error{"retry": warren.RetryAfter, "throttle": warren.Throttle} {
		t.Run("an ordered "+name+" outlasts it", func(t *testing.T) {
			g, sent := newRig(t, name, topology.Queue{}), keyed(1, 0, 5)
			g.send(sent...)
			var handled routetest.Log
			var failedAt atomic.Pointer[time.Time]
			in := g.instance()
			in.Use(middleware.Standard()...)
			in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
				if string(m.Body) == sent[1] {
					if failedAt.CompareAndSwap(nil, new(time.Now())) {
						return mark(errDeclined, 2*timeout)
					}
					if waited := time.Since(*failedAt.Load()); waited < 2*timeout || (m.Attempt == 2) != (name == "retry") {
						handled.Add("0: attempt " + strconv.Itoa(m.Attempt) + " after " + waited.String())
					}
				}
				return handled.Handle(ctx, m)
			}, byKey, warren.Concurrency(4))
			in.start()
			inKeyOrder(t, &handled, sent)
		})
	}
}
