package memory_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var seeds = flag.Int("seeds", 15, "how many random topologies to compare")

// TestSameAsRabbitMQ gives both brokers the same random topology, messages and
// settlements. They must refuse the same messages, and every queue must serve the
// same ones, with the same properties and headers.
func TestSameAsRabbitMQ(t *testing.T) {
	conn, arrived := rabbittest.Dial(t, rabbittest.URL(t)), 0
	for seed := range *seeds {
		t.Run("seed="+strconv.Itoa(seed), func(t *testing.T) {
			model := memory.New()
			defer model.Close()
			p := pair{
				Rand:   rand.New(rand.NewPCG(uint64(seed), 0)),
				rabbit: rig{t, conn, func() string { return rabbittest.Name(t) }},
				model:  rig{t, model, nil},
			}
			arrived += p.run()
		})
	}
	t.Logf("%d deliveries compared", arrived)
	if arrived == 0 {
		t.Error("no message reached a queue")
	}
}

// pair does each thing to both brokers.
type pair struct {
	*rand.Rand
	rabbit, model rig
}

func pick[T any](p pair, from ...T) T { return from[p.IntN(len(from))] }

func (p pair) oneIn(n int) bool { return p.IntN(n) == 0 }

func (p pair) both(f func(rig) error) {
	p.rabbit.Helper()
	p.rabbit.must(f(p.rabbit))
	p.model.must(f(p.model))
}

func (p pair) run() (compared int) {
	// Dead letters from several queues race each other, so they go to a network of
	// their own, whose queues have no limits and are compared in any order.
	graveyard, sinks := p.network(2, 2, func() table { return table{"x-queue-type": p.queueType()} })
	exchanges, queues := p.network(4, 5, func() table { return p.queueArguments(graveyard) })

	for round := range 3 {
		for i := range 25 {
			m := p.message(fmt.Sprintf("%d.%02d", round, i), exchanges, queues)
			rabbit, model := p.rabbit.Publish(p.rabbit.Context(), m), p.model.Publish(p.rabbit.Context(), m)
			if kindOf(rabbit) != kindOf(model) {
				p.rabbit.Fatalf("publishing %+v: RabbitMQ says %v, memory %v", m, rabbit, model)
			}
		}
		for _, q := range queues {
			settlements := make([]broker.Settlement, p.IntN(8))
			for i := range settlements {
				settlements[i] = pick(p, broker.Ack, broker.Reject, broker.Reject, 0) // 0 is left for Close
			}
			compared += p.compare(q, settlements, true)
		}
	}
	for i, q := range slices.Concat(queues, sinks) {
		compared += p.compare(q, slices.Repeat([]broker.Settlement{broker.Ack}, 1000), i < len(queues))
	}
	return compared
}

func kindOf(err error) [4]bool {
	return [4]bool{err == nil, errors.Is(err, broker.ErrUnroutable), errors.Is(err, broker.ErrRefused), errors.Is(err, broker.ErrOutcomeUnknown)}
}

// network declares exchanges and queues, and binds them at random, cycles included.
func (p pair) network(exchangeCount, queueCount int, arguments func() table) (exchanges, queues []string) {
	ctx := p.rabbit.Context()
	for range exchangeCount {
		exchanges = append(exchanges, p.rabbit.name())
	}
	for _, name := range exchanges {
		e := topology.ExchangeSpec{Name: name, Type: pick(p, topology.Topic, topology.Topic, topology.Direct, topology.Headers, topology.Fanout)}
		if p.oneIn(4) {
			e.Arguments = table{"alternate-exchange": pick(p, exchanges...)}
		}
		p.rabbit.Logf("%+v", e)
		p.both(func(r rig) error { return r.DeclareExchange(ctx, e) })
	}
	for range queueCount {
		q := topology.QueueSpec{Name: p.rabbit.name(), Durable: true, Arguments: arguments()}
		p.rabbit.Logf("queue %s %v", q.Name, q.Arguments)
		p.both(func(r rig) error { return r.DeclareQueue(ctx, q) })
		queues = append(queues, q.Name)
	}
	for range 3 * queueCount {
		b := topology.BindingSpec{Exchange: pick(p, exchanges...), RoutingKey: p.key("a", "b", "", "*", "#", "#"), Arguments: p.headers()}
		if p.oneIn(4) {
			b.ToExchange = pick(p, exchanges...)
		} else {
			b.Queue = pick(p, queues...)
		}
		if !p.oneIn(3) {
			b.Arguments["x-match"] = pick(p, "all", "any", "all-with-x", "any-with-x")
		}
		p.rabbit.Logf("binding %s to %s%s: %q %#v", b.Exchange, b.Queue, b.ToExchange, b.RoutingKey, b.Arguments)
		p.both(func(r rig) error { return r.Bind(ctx, b) })
	}
	return exchanges, queues
}

func (p pair) queueType() string {
	if p.oneIn(2) && !p.rabbit.before4() { // older quorum queues order and count differently
		return "quorum"
	}
	return "classic"
}

func (p pair) queueArguments(graveyard []string) table {
	args := table{"x-queue-type": p.queueType()}
	quorum := args["x-queue-type"] == "quorum"
	if quorum {
		args["x-delivery-limit"] = p.IntN(3)
	} else if p.oneIn(2) {
		args["x-max-priority"] = 1 + p.IntN(9)
	}
	switch p.IntN(6) {
	case 0:
		args["x-message-ttl"] = 0
	case 1:
		args["x-max-length"] = p.IntN(8)
	case 2:
		args["x-max-length-bytes"] = p.IntN(40)
	}
	if !quorum { // when a quorum queue starts to refuse is a race
		args["x-overflow"] = pick(p, "drop-head", "reject-publish", "reject-publish-dlx")
	}
	if !p.oneIn(4) {
		if args["x-dead-letter-exchange"] = pick(p, graveyard...); p.oneIn(2) {
			args["x-dead-letter-routing-key"] = p.key("a", "b")
		}
	}
	return args
}

func (p pair) key(words ...string) string {
	key := make([]string, p.IntN(4))
	for i := range key {
		key[i] = pick(p, words...)
	}
	return strings.Join(key, ".")
}

func (p pair) headers() table {
	headers := table{}
	for range p.IntN(3) {
		headers[pick(p, "h", "h", "i", "x-j")] = pick[any](p, "1", []byte("1"), 1, int8(1), 1.0, float32(1), true, nil, []int{1}, time.Unix(1, 0))
	}
	return headers
}

func (p pair) message(id string, exchanges, queues []string) *broker.Message {
	m := &broker.Message{
		ID: id, Exchange: pick(p, exchanges...), RoutingKey: p.key("a", "a", "b", "", "*"), Headers: p.headers(),
		Body: make([]byte, 1+p.IntN(9)), Priority: uint8(p.IntN(11)), Timestamp: time.Unix(1, 0),
		TTL: pick(p, 0, time.Hour), AllowUnroutable: p.oneIn(4),
	}
	if p.oneIn(5) {
		m.Exchange, m.RoutingKey = "", pick(p, queues...)
	}
	if p.oneIn(5) {
		m.Headers[pick(p, "CC", "BCC")] = []string{p.key("a", "b"), pick(p, queues...)}
	}
	return m
}

// compare takes a message from queue for each settlement, and returns how many there were.
func (p pair) compare(queue string, settlements []broker.Settlement, inOrder bool) int {
	state, err := p.model.InspectQueue(p.rabbit.Context(), queue)
	p.model.must(err)
	p.rabbit.depth(queue, state.Messages)
	settlements = settlements[:min(len(settlements), state.Messages)]
	rabbit, model := p.rabbit.take(queue, settlements), p.model.take(queue, settlements)
	if !inOrder {
		slices.Sort(rabbit)
		slices.Sort(model)
	}
	for i := range rabbit {
		if rabbit[i] != model[i] {
			p.rabbit.Fatalf("delivery %d from %s:\nRabbitMQ %s\nmemory   %s", i, queue, rabbit[i], model[i])
		}
	}
	return len(rabbit)
}

// take describes the deliveries that it settles.
func (r rig) take(queue string, settlements []broker.Settlement) (described []string) {
	browser, err := r.Browse(r.Context(), queue)
	r.must(err)
	var tags []uint64
	for range settlements {
		d, err := browser.Next(r.Context())
		if d == nil {
			r.Fatalf("%s ran out: %v", queue, cmp.Or(err, errors.New("it is empty")))
		}
		history := deaths(&d.Message)
		delete(d.Headers, "x-death")
		tags, d.Tag = append(tags, d.Tag), 0
		described = append(described, fmt.Sprintf("%s %v %#v", d.ID, history, *d))
	}
	for i, how := range settlements {
		if how != 0 {
			browser.Settle(tags[i], how)
		}
	}
	r.must(browser.Close(r.Context()))
	return described
}
