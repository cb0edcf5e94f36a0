package memory_test

import (
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

func as43(t *testing.T, f func(rig)) { inVersion(t, memory.RabbitMQ43, f) }

func Test43CountsOnlyALostChannel(t *testing.T) {
	as43(t, func(r rig) {
		q, dead := r.deadLettering(topology.Quorum, table{"x-delivery-limit": 1, "x-consumer-timeout": 1000})
		r.put(q, "ab")
		s := r.subscribe(q, 1)
		for range 50 { // and it keeps "b" waiting
			s.settle(broker.Requeue, s.gets("a")...)
		}
		for range 3 {
			r.equal(s.gets("a")[0].Redelivered, true)
			<-s.Done()
			s.close()
			s = r.subscribe(q, 1)
		}
		r.depth(dead, 0)
		s.close()
		r.subscribe(q, 1).close()
		r.holds(dead, "a")
	})
}

func Test43TimeoutLeavesYoungerDeliveriesWithTheChannel(t *testing.T) {
	as43(t, func(r rig) {
		q := r.queue(topology.Quorum, table{"x-consumer-timeout": 2000})
		s := r.subscribe(q, 2)
		r.put(q, "a")
		time.Sleep(time.Second)
		r.put(q, "b")
		<-s.Done()
		r.depth(q, 1)
		s.close()
		r.holds(q, "ab")
	})
}

func Test43HasNoTimeoutOnAClassicQueue(t *testing.T) {
	as43(t, func(r rig) {
		r.memory().SetPolicy(memory.Policy{ConsumerTimeout: time.Hour})
		q := r.queue(topology.Classic, nil)
		r.put(q, "a")
		s := r.subscribe(q, 1)
		time.Sleep(24 * time.Hour)
		r.must(s.Err())
	})
}

func Test43PrioritiesAreStrict(t *testing.T) {
	as43(t, func(r rig) {
		q, dead := r.deadLettering(topology.Quorum, nil)
		r.publish(&broker.Message{RoutingKey: q, ID: "x", Priority: 1, TTL: time.Second})
		for i, priority := range []uint8{3, 0, 4, 9, 9, 9, 31, 200} {
			r.publish(&broker.Message{RoutingKey: q, ID: string(rune('a' + i)), Priority: priority})
		}
		r.holds(dead, "x")
		r.holds(q, "ghdefbca")
	})
}

func Test43RefusesWhat42Accepts(t *testing.T) {
	for _, version := range []memory.Version{memory.RabbitMQ42, memory.RabbitMQ43} {
		inVersion(t, version, func(r rig) {
			ctx, timed := r.Context(), r.queue(topology.Quorum, table{"x-consumer-timeout": 1000})
			for what, err := range map[string]error{
				"a changed timeout": r.DeclareQueue(ctx, queueSpec(timed, topology.Quorum, table{"x-consumer-timeout": 2000})),
				"three wildcards":   r.Bind(ctx, topology.BindingSpec{Exchange: "amq.topic", Queue: timed, RoutingKey: "#.a.#.b.#"}),
			} {
				if (err != nil) != (version == memory.RabbitMQ43) {
					r.Errorf("%s on %v: got %v", what, version, err)
				}
			}
		})
	}
}

func TestATopologyThat43WouldRefuseIsFittedToIt(t *testing.T) {
	config := topology.Config{Queues: map[string]topology.Queue{
		"transient": {Durable: new(false), AutoDelete: new(true)},
		"timed":     {Type: topology.Classic, Arguments: topology.Arguments{"x-consumer-timeout": 1000}},
		"old":       {Type: topology.Classic, Arguments: topology.Arguments{"x-queue-version": 1, "x-queue-mode": "lazy", "x-queue-master-locator": "min-masters"}},
	}}
	for _, version := range []memory.Version{memory.RabbitMQ42, memory.RabbitMQ43} {
		inVersion(t, version, func(r rig) {
			for range 2 { // the second time finds what the first made
				if err := topology.Declare(r.Context(), r, config); err != nil {
					r.Errorf("on %v: %v", version, err)
				}
			}
		})
	}
}
