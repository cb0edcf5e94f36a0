package acceptance

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// newPartitionedRig uses a virtual host of its own, which takes the partitions' queues with it.
func newPartitionedRig(t *testing.T, partitions int) *rig {
	t.Parallel()
	return newRigAt(t, rt.NewVHost(t).URL, "ledger", topology.Queue{Partitions: partitions, Delays: new(false)})
}

// fleet is the instances of an ordered service, and what they have handled between them.
type fleet struct {
	*rig
	sent    []string
	handled routetest.Log
	busy    sync.Map // by key, the context of the handler that has it
}

type member struct {
	*instance
	handled routetest.Log
}

func (f *fleet) join() *member {
	mb := &member{instance: f.instance()}
	mb.Use(middleware.Standard()...)
	mb.HandleFunc(f.queue, func(ctx context.Context, m *warren.Message) error {
		key := keyOf(string(m.Body))
		if other, taken := f.busy.Swap(key, ctx); taken && other.(context.Context).Err() == nil && ctx.Err() == nil {
			f.t.Errorf("two handlers have key %s", key)
		}
		defer f.busy.CompareAndDelete(key, ctx)
		mb.handled.Add(string(m.Body))
		return unevenly(&f.handled)(ctx, m)
	}, byKey, warren.Concurrency(4))
	mb.start()
	return mb
}

func (f *fleet) sendMore(n int) {
	more := keyed(60, len(f.sent), n)
	f.send(more...)
	f.sent = append(f.sent, more...)
}

// awaitShares keeps sending until each member handles a fair part of a round.
func (f *fleet) awaitShares(members ...*member) {
	f.t.Helper()
	const round = 120
	start := time.Now()
	rt.Eventually(f.t, "the instances share the keys", func() bool {
		before := map[*member]int{}
		for _, mb := range members {
			before[mb] = len(mb.handled.All())
		}
		f.sendMore(round)
		inKeyOrder(f.t, &f.handled, f.sent)
		return !slices.ContainsFunc(members, func(mb *member) bool { return len(mb.handled.All())-before[mb] < round/len(members)/2 })
	})
	if took := time.Since(start); took > 15*time.Second {
		f.t.Errorf("rebalancing took %v", took)
	}
}

func TestInstancesShareThePartitionsAsTheyComeAndGo(t *testing.T) {
	f := &fleet{rig: newPartitionedRig(t, 6)}
	a := f.join()
	f.awaitShares(a)
	f.sendMore(500)
	b, c := f.join(), f.join()
	f.awaitShares(a, b, c)

	f.sendMore(500)
	a.stopCleanly()
	f.awaitShares(b, c)
	routetest.Same(t, f.handled.All(), f.sent...)

	f.sendMore(500)
	b.crash()
	f.awaitShares(c, f.join())
	f.left(0, 0)
}

func TestPartitionsAreOneQueueToHandlersHealthAndDeadLetters(t *testing.T) {
	g, sent := newPartitionedRig(t, 4), keyed(20, 0, 20)
	var failed sync.Map
	var queues routetest.Log
	in := g.instance()
	in.Use(middleware.Standard()...)
	in.HandleFunc(g.queue, func(_ context.Context, m *warren.Message) error {
		if _, again := failed.Swap(string(m.Body), true); !again {
			return warren.Permanent(errDeclined)
		}
		queues.Add(m.Queue + " " + m.RoutingKey)
		return nil
	}, byKey)
	in.start()
	g.send(sent...)
	g.left(0, len(sent))
	if h := in.Health(); len(h.Routes) != 1 || h.Routes[0].Queue != g.queue || !h.Ready {
		t.Errorf("health: %+v", h)
	}
	_, err := deadletter.Queue{Broker: g, Name: g.queue + ".dlq"}.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{})
	rt.Must(t, err)
	routetest.Equal(t, firstTimes(queues.Await(t, len(sent))), "ledger ledger")
}

func TestChangingPartitionsWithABacklogKeepsOrderOrIsRefused(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][2]int{"on": {0, 4}, "more": {2, 5}, "fewer": {5, 2}, "off": {4, 0}} {
		t.Run(name, func(t *testing.T) {
			f := &fleet{rig: newPartitionedRig(t, change[0])}
			old := f.instance(warren.DrainTimeout(time.Millisecond))
			job := newSlowJob()
			old.HandleFunc(f.queue, func(ctx context.Context, _ *warren.Message) error {
				return job.Handle(ctx, &warren.Message{Body: []byte("slow")})
			}, byKey)
			old.start()
			f.sendMore(300)
			rt.Receive(t, job.began)
			old.stopCleanly()
			f.sendMore(300)

			if change[0] > 0 { // the backlog is in partitions, so follow the steps that the refusal gives
				f.spec.Partitions = change[1]
				early := f.instance()
				early.Handle(f.queue, &f.handled, byKey)
				routetest.Refused(t, early.Router, "run the old setting")
				f.spec.Partitions = change[0]
				draining := f.join()
				inKeyOrder(t, &f.handled, f.sent)
				draining.stopCleanly()
				f.sendMore(300)
			}
			f.spec.Partitions = change[1]
			f.join()
			inKeyOrder(t, &f.handled, f.sent)
		})
	}
}

// A full queue refuses one message and may take the next.
func TestRefusedForwardIsNotOvertaken(t *testing.T) {
	g, sent := newPartitionedRig(t, 2), keyed(3, 0, 30)
	g.send(sent...)
	var refused atomic.Bool
	refuseOnce := func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			i := slices.IndexFunc(msgs, func(m *broker.Message) bool { return string(m.Body) == sent[4] })
			if i < 0 || refused.Swap(true) {
				return next.Publish(ctx, msgs...)
			}
			if err := next.Publish(ctx, slices.Concat(msgs[:i], msgs[i+1:])...); err != nil {
				return err
			}
			return &broker.PublishError{Failures: []broker.Failure{{Index: i, Message: msgs[i], Err: broker.ErrRefused}}}
		})
	}
	var handled routetest.Log
	r := warren.NewRouter(rt.Dial(t, g.url, broker.Use(refuseOnce)), g.config(), warren.Logger(rt.Logger(t)))
	r.Handle(g.queue, &handled, byKey)
	stop := rt.Run(t, r)
	inKeyOrder(t, &handled, sent)
	rt.Must(t, stop())
	if routetest.Same(t, handled.All(), sent...); !refused.Load() {
		t.Error("nothing was refused")
	}
}
