package warren_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
)

func TestPauseGivesBackWhatWasPrefetched(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send(routetest.Numbers(20)...)
		var done routetest.Log
		running := make(chan struct{})
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if string(m.Body) == "0" {
				close(running)
				<-warren.Stopping(ctx)
			}
			return errors.Join(ctx.Err(), done.Handle(ctx, m))
		}, warren.Prefetch(10))
		rabbittest.Run(t, r)
		rabbittest.Receive(t, running)
		g.Holding(r, 10)

		rabbittest.Must(t, r.Pause(g.Queue))
		g.Left(19, 0)
		routetest.Equal(t, done.All(), "0")
		if h := r.Health(); !h.Ready || h.Routes[0].State != warren.RoutePaused || h.Routes[0].InFlight != 0 {
			t.Errorf("health while paused: %+v", h)
		}

		rabbittest.Must(t, r.Resume(g.Queue))
		routetest.Equal(t, done.Await(t, 20), routetest.Numbers(20)...)
		if state := r.Health().Routes[0].State; state != warren.RouteConsuming {
			t.Errorf("resumed, the route is %s", state)
		}
	})
}

// A quorum queue counts each return of a message against its delivery limit.
func TestPausingOftenDeadLettersNothing(t *testing.T) {
	routetest.Both(t, topology.Queue{DeliveryLimit: 8}, func(t *testing.T, g *routetest.Rig) {
		const n = 30
		g.Send(routetest.Numbers(n)...)
		var done routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			_ = r.Pause(g.Queue)
			<-warren.Stopping(ctx)
			_ = r.Resume(g.Queue)
			return done.Handle(ctx, m)
		}, warren.Prefetch(n))
		stop := rabbittest.Run(t, r)
		routetest.Same(t, done.Await(t, n), routetest.Numbers(n)...)
		rabbittest.Must(t, stop())
		g.Left(0, 0)
	})
}

func TestPausedRouteStartsWithoutConsuming(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a")
		var done routetest.Log
		r := g.Router()
		r.Handle(g.Queue, &done, warren.Paused())
		rabbittest.Run(t, r)
		if state, err := g.InspectQueue(t.Context(), g.Queue); err != nil || state.Consumers != 0 {
			t.Errorf("queue %+v, error %v; want no consumer", state, err)
		}
		if err := r.Pause("nope"); err == nil {
			t.Error("an unknown queue was paused")
		}
		rabbittest.Must(t, errors.Join(r.Pause(g.Queue), r.Resume(g.Queue), r.Resume(g.Queue)))
		routetest.Equal(t, done.Await(t, 1), "a")
	})
}

func TestPauseKeepsAnAutoDeleteQueue(t *testing.T) {
	routetest.Both(t, topology.Queue{AutoDelete: new(true)}, func(t *testing.T, g *routetest.Rig) {
		var done routetest.Log
		r := g.Router()
		r.Handle(g.Queue, &done)
		rabbittest.Run(t, r)
		rabbittest.Must(t, r.Pause(g.Queue))
		g.Send("a", "b")
		g.Holding(r, 1)
		routetest.Equal(t, done.All())
		rabbittest.Must(t, r.Resume(g.Queue))
		routetest.Equal(t, done.Await(t, 2), "a", "b")
	})
}

func TestPauseGivesBackAPartialBatch(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var seen routetest.Log
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 3, Wait: time.Hour}, batchNote(&seen))
		rabbittest.Run(t, r)
		g.Send("a", "b")
		g.Holding(r, 2)
		rabbittest.Must(t, r.Pause(g.Queue))
		g.Left(2, 0)
		rabbittest.Must(t, r.Resume(g.Queue))
		g.Send("c")
		routetest.Equal(t, seen.Await(t, 1), "a b c")
	})
}
