package memory_test

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

type table = map[string]any

// rig is one test on one broker.
type rig struct {
	*testing.T
	broker.Broker
	name func() string // returns a new one
}

// onBoth runs f on the memory broker, inside synctest, and then on RabbitMQ.
func onBoth(t *testing.T, f func(rig), opts ...broker.Option) {
	t.Run("memory", func(t *testing.T) { inMemory(t, f, opts...) })
	t.Run("rabbitmq", func(t *testing.T) { f(onRabbitMQ(t, opts...)) })
}

// forBothTypes is onBoth for each type of queue.
func forBothTypes(t *testing.T, f func(rig, topology.QueueType)) {
	for _, kind := range []topology.QueueType{topology.Classic, topology.Quorum} {
		t.Run(string(kind), func(t *testing.T) { onBoth(t, func(r rig) { f(r, kind) }) })
	}
}

func inMemory(t *testing.T, f func(rig), opts ...broker.Option) {
	inVersion(t, memory.RabbitMQ42, f, opts...)
}

func inVersion(t *testing.T, v memory.Version, f func(rig), opts ...broker.Option) {
	synctest.Test(t, func(t *testing.T) {
		b, names := memory.NewVersion(v, opts...), 0
		defer b.Close()
		f(rig{t, b, func() string { names++; return "name" + strconv.Itoa(names) }})
	})
}

func onRabbitMQ(t *testing.T, opts ...broker.Option) rig {
	return rig{t, rabbittest.Dial(t, rabbittest.URL(t), opts...), func() string { return rabbittest.Name(t) }}
}

// before4 reports whether this is a RabbitMQ older than the one that is modelled.
func (r rig) before4() bool { return strings.HasPrefix(r.Status().Version, "3.") }

func (r rig) must(err error) {
	r.Helper()
	rabbittest.Must(r.T, err)
}

func (r rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func queueSpec(name string, kind topology.QueueType, args table) topology.QueueSpec {
	spec := topology.QueueSpec{Name: name, Durable: true, Arguments: table{"x-queue-type": string(kind)}}
	maps.Copy(spec.Arguments, args)
	return spec
}

func (r rig) queue(kind topology.QueueType, args table) string {
	r.Helper()
	name := r.name()
	r.must(r.DeclareQueue(r.Context(), queueSpec(name, kind, args)))
	return name
}

// deadLettering declares a queue and the one that gets its dead letters.
func (r rig) deadLettering(kind topology.QueueType, args table) (queue, dead string) {
	r.Helper()
	dead = r.queue(topology.Classic, nil)
	all := table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
	maps.Copy(all, args)
	return r.queue(kind, all), dead
}

func (r rig) exchange(kind topology.ExchangeType, args table) string {
	r.Helper()
	name := r.name()
	r.must(r.DeclareExchange(r.Context(), topology.ExchangeSpec{Name: name, Type: kind, Arguments: args}))
	return name
}

// bound returns a new queue that is bound to exchange.
func (r rig) bound(exchange, key string, args table) string {
	r.Helper()
	queue := r.queue(topology.Classic, nil)
	r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: queue, RoutingKey: key, Arguments: args}))
	return queue
}

func (r rig) publish(msgs ...*broker.Message) {
	r.Helper()
	r.must(r.Publish(r.Context(), msgs...))
}

// put sends queue a message for each letter of ids, with that id and body.
func (r rig) put(queue, ids string) {
	r.Helper()
	for _, id := range ids {
		r.publish(&broker.Message{RoutingKey: queue, ID: string(id), Body: []byte{byte(id)}})
	}
}

func (r rig) depth(queue string, n int) {
	r.Helper()
	rabbittest.AwaitDepth(r.T, r, queue, n)
}

// holds empties queue, which must come to hold the messages with these ids and no others.
func (r rig) holds(queue, ids string) []*broker.Message {
	r.Helper()
	r.depth(queue, len(ids))
	msgs := rabbittest.Take(r.T, r, queue, len(ids))
	var got string
	for _, m := range msgs {
		got += m.ID
	}
	if got != ids {
		r.Fatalf("the queue holds %q, want %q", got, ids)
	}
	return msgs
}

type subscriber struct {
	broker.Consumer
	r          rig
	deliveries chan *broker.Delivery
}

func (r rig) subscribe(queue string, window int) subscriber {
	r.Helper()
	deliveries := make(chan *broker.Delivery, 100)
	c, err := r.Consume(r.Context(), queue, window, func(d *broker.Delivery) { deliveries <- d })
	r.must(err)
	return subscriber{c, r, deliveries}
}

// gets waits for the deliveries with these ids.
func (s subscriber) gets(ids string) (got []*broker.Delivery) {
	s.r.Helper()
	for _, id := range ids {
		d := rabbittest.Receive(s.r.T, s.deliveries)
		if got = append(got, d); d.ID != string(id) {
			s.r.Fatalf("delivery %d is %q, want those of %q", len(got), d.ID, ids)
		}
	}
	return got
}

func (s subscriber) settle(how broker.Settlement, deliveries ...*broker.Delivery) {
	s.r.Helper()
	for _, d := range deliveries {
		s.Settle(d.Tag, how)
	}
	s.r.must(s.Sync(s.r.Context()))
}

func (s subscriber) close() {
	s.r.Helper()
	s.r.must(s.Close(s.r.Context()))
	rabbittest.Receive(s.r.T, s.Done())
}

// deaths returns a message's x-death header without its times.
func deaths(m *broker.Message) (records []table) {
	list, _ := m.Headers["x-death"].([]any)
	for _, record := range list {
		record := maps.Clone(record.(table))
		if _, ok := record["time"].(time.Time); ok {
			delete(record, "time")
		}
		records = append(records, record)
	}
	return slices.Clip(records)
}
