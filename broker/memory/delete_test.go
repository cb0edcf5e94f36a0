package memory_test

import (
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

func TestOnlyAnIdleQueueIsDeletedAsEmpty(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		ctx, queue := r.Context(), r.queue(kind, nil)
		r.put(queue, "a")
		r.depth(queue, 1)
		r.is(r.DeleteEmptyQueue(ctx, queue), topology.ErrInUse)
		s := r.subscribe(queue, 1)
		held := s.gets("a")
		r.is(r.DeleteEmptyQueue(ctx, queue), topology.ErrInUse)
		s.settle(broker.Ack, held...)
		r.must(r.DeleteQueue(ctx, queue))
		<-s.Done()
		r.is(s.Err(), topology.ErrNotFound)

		queue = r.queue(kind, table{"x-single-active-consumer": true})
		for range 2 {
			r.must(r.DeleteEmptyQueue(ctx, queue))
			r.must(r.DeleteQueue(ctx, queue))
		}
		_, err := r.InspectQueue(ctx, queue)
		r.is(err, topology.ErrNotFound)
		if n := r.Status().Reconnects; n != 0 {
			r.Fatalf("the connection was lost %d times", n)
		}
	})
}

func TestARetiredBindingIsRemovedAndNoOther(t *testing.T) {
	onBoth(t, func(r rig) {
		ctx, name := r.Context(), r.name()
		config := topology.Config{
			Exchanges: map[string]topology.Exchange{name: {}},
			Queues:    map[string]topology.Queue{name: {DeadLetter: new(false), Delays: new(false)}},
			Bindings:  map[string]topology.Binding{"old": {Exchange: name, Queue: name, RoutingKey: "old"}},
		}
		r.must(topology.Declare(ctx, r, config))
		config.Bindings = map[string]topology.Binding{
			"old": {Exchange: name, Queue: name, RoutingKey: "old", Retired: new(true)},
			"new": {Exchange: name, Queue: name, RoutingKey: "new"},
		}
		for range 2 {
			r.must(topology.Declare(ctx, r, config))
		}
		r.is(r.Publish(ctx, &broker.Message{Exchange: name, RoutingKey: "old"}), broker.ErrUnroutable)
		r.publish(&broker.Message{Exchange: name, RoutingKey: "new"})

		for range 2 {
			r.must(r.DeleteExchange(ctx, name))
			r.must(r.Unbind(ctx, topology.BindingSpec{Exchange: name, Queue: name, RoutingKey: "new"}))
		}
		r.is(r.InspectExchange(ctx, name), topology.ErrNotFound)
	})
}
