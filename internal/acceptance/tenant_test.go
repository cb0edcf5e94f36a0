package acceptance

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func tenant(name string, q topology.Queue) topology.Config {
	return topology.Config{Queues: map[string]topology.Queue{name: q}}
}

func TestAddedRouteIsLikeAnyOther(t *testing.T) {
	g, ctx := newRig(t, topology.Queue{}), t.Context()
	added := &rig{g.Conn, t, g.url, rt.Name(t), topology.Queue{}}
	var handled routetest.Log
	in := g.instance()
	in.Use(middleware.Standard(routetest.Quick)...)
	in.Handle(g.queue, &handled)
	in.start()
	secondAttempt := warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
		if m.Attempt == 1 {
			return errDeclined
		}
		return handled.Handle(ctx, m)
	})
	rt.Must(t, in.Add(ctx, added.config(), added.queue, secondAttempt))
	added.send("retried")
	routetest.Equal(t, handled.Await(t, 1), "retried")
	if !slices.ContainsFunc(in.Health().Routes, func(r warren.RouteHealth) bool { return r.Queue == added.queue }) {
		t.Errorf("health lacks the route: %+v", in.Health())
	}

	rt.Must(t, g.DeleteQueue(ctx, added.queue))
	rt.Eventually(t, "the queue is declared and consumed again", func() bool {
		state, err := g.InspectQueue(ctx, added.queue)
		return err == nil && state.Consumers == 1
	})
	added.send("repaired")
	handled.Await(t, 2)

	rt.Must(t, in.Remove(ctx, added.queue))
	added.send("kept")
	added.left(1, 0)
	if h := in.Health(); len(h.Routes) != 1 {
		t.Errorf("after Remove: %+v", h)
	}
}

func TestBadAddFailsItsOwnCallOnly(t *testing.T) {
	g, ctx, other := newRig(t, topology.Queue{}), t.Context(), rt.Name(t)
	rt.Must(t, topology.Declare(ctx, g, tenant(other, topology.Queue{})))
	var handled routetest.Log
	in := g.instance()
	in.Handle(g.queue, &handled)
	in.start()
	for what, err := range map[string]error{
		"a second handler":    in.Add(ctx, g.config(), g.queue, &handled),
		"an unknown id":       in.Add(ctx, tenant(other, topology.Queue{}), "unknown", &handled),
		"a nil handler":       in.Add(ctx, tenant(other, topology.Queue{}), other, nil),
		"an empty mux":        in.Add(ctx, tenant(other, topology.Queue{}), other, new(warren.Mux)),
		"a conflicting queue": in.Add(ctx, tenant(other, topology.Queue{MaxLength: 1}), other, &handled),
		"a missing queue":     in.Add(ctx, tenant(other+".gone", topology.Queue{External: new(true)}), other+".gone", &handled),
		"removing a stranger": in.Remove(ctx, other),
	} {
		if err == nil {
			t.Errorf("%s was accepted", what)
		}
	}
	g.send("still works")
	handled.Await(t, 1)
	if h := in.Health(); !h.Ready || len(h.Routes) != 1 {
		t.Errorf("health: %+v", h)
	}
	rt.Must(t, in.Add(ctx, tenant(other, topology.Queue{}), other, &handled))
}

func TestRemoveLetsARunningHandlerFinish(t *testing.T) {
	g, job := newRig(t, topology.Queue{}), newSlowJob()
	in := g.instance()
	in.Handle(g.queue, job)
	in.start()
	g.send("slow", "next")
	rt.Receive(t, job.began)
	removed := make(chan error)
	go func() { removed <- in.Remove(t.Context(), g.queue) }()
	in.await(warren.RouteDraining)
	close(job.finish)
	rt.Must(t, rt.Receive(t, removed))
	routetest.Equal(t, job.All(), "slow")
	g.left(1, 0)
}

// It counts goroutines, so it runs by itself and in memory.
func TestAThousandAddedAndRemovedLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx, handled := routetest.Memory(t, topology.Queue{}), t.Context(), new(routetest.Log)
		r := g.Router()
		r.Use(middleware.Standard()...)
		r.Handle(g.Queue, handled)
		rt.Run(t, r)
		synctest.Wait()
		before := runtime.NumGoroutine()
		for i := range 1000 {
			name := "tenant" + strconv.Itoa(i)
			rt.Must(t, r.Add(ctx, tenant(name, topology.Queue{}), name, handled, byKey, warren.Concurrency(4)))
			rt.Must(t, g.Publish(ctx, &warren.Message{RoutingKey: name}))
			handled.Await(t, i+1)
			rt.Must(t, r.Remove(ctx, name))
			rt.Must(t, g.DeleteEmptyQueue(ctx, name))
		}
		synctest.Wait()
		if after, h := runtime.NumGoroutine(), r.Health(); after > before || len(h.Routes) != 1 || !h.Ready {
			t.Errorf("%d goroutines became %d; health: %+v", before, after, h)
		}
	})
}
