package memory_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// another returns a second connection to r's broker, and the function that closes it.
func (r rig) another() (other rig, closeIt func() error) {
	if b, ok := r.Broker.(*memory.Broker); ok {
		conn := b.Connect()
		r.Cleanup(func() { _ = conn.Close() })
		return rig{r.T, conn, r.name}, conn.Close
	}
	conn := rabbittest.Dial(r.T, rabbittest.URL(r.T))
	return rig{r.T, conn, r.name}, conn.Close
}

func (r rig) memory() *memory.Broker { return r.Broker.(*memory.Broker) }

func TestExclusiveQueueBelongsToItsConnection(t *testing.T) {
	onBoth(t, func(r rig) {
		ctx, spec := r.Context(), topology.QueueSpec{Name: r.name(), Exclusive: true}
		owner, closeOwner := r.another()
		r.must(owner.DeclareQueue(ctx, spec))

		r.is(r.DeclareQueue(ctx, spec), topology.ErrLocked)
		r.is(r.Bind(ctx, topology.BindingSpec{Exchange: "amq.direct", Queue: spec.Name}), topology.ErrLocked)
		_, err := r.InspectQueue(ctx, spec.Name)
		r.is(err, topology.ErrLocked)
		_, err = r.Consume(ctx, spec.Name, 1, func(*broker.Delivery) {})
		r.is(err, topology.ErrLocked)
		r.put(spec.Name, "a")
		owner.depth(spec.Name, 1)

		r.must(closeOwner())
		rabbittest.Eventually(r.T, "the queue is free", func() bool { return r.DeclareQueue(ctx, spec) == nil })
		r.depth(spec.Name, 0)
	})
}

func TestClosingAConnectionGivesItsDeliveriesToAnother(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, nil)
		crashing, crash := r.another()
		r.put(q, "abc")
		first := crashing.subscribe(q, 2)
		first.gets("ab")
		r.must(crash())
		r.depth(q, 3)
		got := r.subscribe(q, 3).gets("abc")
		r.equal([]any{got[0].Redelivered, got[0].Returns == 1, got[2].Redelivered}, []any{true, kind == topology.Quorum, false})
	})
}

func TestDisconnect(t *testing.T) {
	inMemory(t, func(r rig) {
		ctx, start := r.Context(), time.Now()
		q, exclusive := r.queue(topology.Quorum, nil), topology.QueueSpec{Name: "mine", Exclusive: true}
		r.must(r.DeclareQueue(ctx, exclusive))
		other, _ := r.another()
		r.put(q, "a")
		s := r.subscribe(q, 1)
		held := s.gets("a")[0]

		r.memory().Disconnect(time.Minute)
		r.memory().Disconnect(time.Second) // does not shorten the outage
		<-s.Done()
		s.Settle(held.Tag, broker.Ack)
		r.equal([]any{r.Status().Connected, other.Status().Connected}, []any{false, true})
		r.equal([]any{s.Sync(ctx) != nil, errors.Is(s.Err(), broker.ErrClosed)}, []any{true, false})
		other.depth(q, 1)
		r.must(other.DeclareQueue(ctx, exclusive))

		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		r.is(r.Publish(impatient, &broker.Message{RoutingKey: q}), context.DeadlineExceeded)
		r.put(q, "b")
		r.equal([]any{time.Since(start), r.Status().Connected, r.Status().Reconnects}, []any{time.Minute, true, 1})
		r.holds(q, "ab")
	})
}

func TestCloseEndsTheWaitForAConnection(t *testing.T) {
	inMemory(t, func(r rig) {
		r.memory().Disconnect(time.Hour)
		time.AfterFunc(time.Second, func() { _ = r.memory().Close() })
		r.is(r.Publish(r.Context(), &broker.Message{RoutingKey: "q"}), broker.ErrClosed)
		r.is(r.memory().Connect().InspectExchange(r.Context(), "amq.topic"), broker.ErrClosed)
	})
}

func TestPolicyLowersTheDeliveryLimit(t *testing.T) {
	for _, stated := range []any{nil, -1, 1000} {
		inMemory(t, func(r rig) {
			args := table{}
			if stated != nil {
				args["x-delivery-limit"] = stated
			}
			q, dead := r.deadLettering(topology.Quorum, args)
			r.memory().SetPolicy(memory.Policy{DeliveryLimit: 3})
			r.put(q, "a")
			s := r.subscribe(q, 1)
			for range 4 {
				s.settle(broker.Requeue, s.gets("a")...)
			}
			r.holds(dead, "a")
		})
	}
}

func TestPolicySetsAConsumerTimeout(t *testing.T) {
	inMemory(t, func(r rig) {
		r.memory().SetPolicy(memory.Policy{ConsumerTimeout: time.Hour})
		q, start := r.queue(topology.Classic, nil), time.Now()
		r.put(q, "a")
		<-r.subscribe(q, 1).Done()
		r.equal(time.Since(start), time.Hour)
	})
}
