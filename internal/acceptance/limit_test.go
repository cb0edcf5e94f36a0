package acceptance

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestWaitingNeverUsesUpADeliveryLimitSetByPolicy(t *testing.T) {
	t.Parallel()
	vhost := rt.NewVHost(t)
	vhost.Policy("limit", ".*", map[string]any{"delivery-limit": 3})
	breaker := func(ping func(context.Context) error) warren.RouteOption {
		return warren.With(middleware.Breaker(middleware.BreakerPolicy{Failures: 1, Cooldown: 10 * time.Millisecond, Ping: ping}))
	}
	for name, c := range map[string]struct {
		queue topology.Queue
		err   error
		opts  []warren.RouteOption
	}{
		"requeue":                    {err: warren.Requeue(nil)},
		"requeue with no dead queue": {queue: topology.Queue{DeadLetter: new(false)}, err: warren.Requeue(nil)},
		"ordered requeue":            {err: warren.Requeue(nil), opts: []warren.RouteOption{byKey}},
		"throttle":                   {err: warren.Throttle(nil, 10*time.Millisecond)},
		"breaker":                    {err: errDeclined, opts: []warren.RouteOption{breaker(nil)}},
		"ordered breaker":            {err: errDeclined, opts: []warren.RouteOption{byKey, breaker(func(context.Context) error { return errDeclined })}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRigAt(t, vhost.URL, name, c.queue)
			g.send("waits")
			var handled routetest.Log
			var calls atomic.Int64
			in := g.instance()
			in.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 1})...)
			in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
				if calls.Add(1) <= 8 {
					return c.err
				}
				return handled.Handle(ctx, m)
			}, c.opts...)
			in.start()
			routetest.Equal(t, handled.Await(t, 1), "waits")
		})
	}
}

func TestRequeuedMessageKeepsItsTTL(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		const ttl = 5 * time.Second // it is requeued more than five times by then
		var lastCall atomic.Pointer[time.Time]
		in := g.instance()
		in.HandleFunc(g.queue, func(context.Context, *warren.Message) error {
			lastCall.Store(new(time.Now()))
			return warren.Requeue(nil)
		})
		in.start()
		rt.Must(t, g.Publish(t.Context(), &warren.Message{RoutingKey: g.queue, TTL: ttl, Body: []byte("fleeting")}))
		expires := time.Now().Add(ttl)
		routetest.Equal(t, routetest.Bodies(rt.Take(t, g, g.queue+".dlq", 1)), "fleeting")
		if late := lastCall.Load().Sub(expires); late > 2*time.Second {
			t.Errorf("it was handled %v after it had expired", late)
		}
	})
}

// The handler has called Ack, and its queue has filled since.
func TestLongJobAtShutdownWithAFullQueue(t *testing.T) {
	t.Parallel()
	for name, deadLetters := range map[string]bool{"it is put somewhere safe": true, "Run says that there is nowhere": false} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, topology.Queue{Type: topology.Classic, MaxLength: 2, DeadLetter: &deadLetters, Delays: &deadLetters})
			job, in := newSlowJob(), g.instance(warren.DrainTimeout(10*time.Millisecond))
			in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
				if err := warren.Ack(ctx); err != nil {
					return err
				}
				return job.Handle(ctx, m)
			})
			in.start()
			rt.Must(t, g.Publish(t.Context(), &warren.Message{RoutingKey: g.queue, ID: "long-job", Body: []byte("slow")}))
			rt.Receive(t, job.began)
			rt.Must(t, in.Pause(g.queue))
			rt.Eventually(t, "the queue is full", func() bool { return g.Publish(t.Context(), &warren.Message{RoutingKey: g.queue}) != nil })

			err := in.stop()
			if !deadLetters {
				if err == nil || !strings.Contains(err.Error(), "long-job") {
					t.Errorf("Run: %v; want an error that names the message", err)
				}
				return
			}
			rt.Must(t, err)
			// It may be a dead letter, or come back to its queue once that has room.
			rt.Take(t, g, g.queue, 2)
			rt.Eventually(t, "the job is in a queue", func() bool {
				state, err := g.InspectQueue(t.Context(), g.queue)
				return err == nil && state.Messages+g.deadLetters() > 0
			})
		})
	}
}
