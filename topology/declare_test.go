package topology_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestEveryKindOfObjectRoutes(t *testing.T) {
	b := rt.Dial(t, rt.NewVHost(t).URL)
	c := topology.Config{
		DefaultQueue: topology.Queue{Delays: new(false)},
		Exchanges: exchanges{
			"front": {Type: topology.Fanout}, "topic": {Internal: new(true)},
			"direct": {Type: topology.Direct, Durable: new(false), AutoDelete: new(true)}, "headers": {Type: topology.Headers},
		},
		Queues: queues{
			"t": {}, "d": {Exclusive: new(true), SingleActiveConsumer: new(true)}, "h": {MaxPriority: 9, MaxLength: 10},
		},
		Bindings: bindings{
			"1": {Exchange: "front", ToExchange: "topic"}, "2": {Exchange: "front", ToExchange: "direct"}, "3": {Exchange: "front", ToExchange: "headers"},
			"4": {Exchange: "topic", Queue: "t", RoutingKey: "a.*"}, "5": {Exchange: "direct", Queue: "d", RoutingKey: "b"},
			"6": {Exchange: "headers", Queue: "h", Arguments: args{"x-match": "all", "n": 3}},
		},
	}
	for range 2 {
		rt.Must(t, topology.Declare(t.Context(), b, c))
	}
	rt.Must(t, b.Publish(t.Context(),
		&broker.Message{Exchange: "front", RoutingKey: "a.b", ID: "t"},
		&broker.Message{Exchange: "front", RoutingKey: "b", ID: "d"},
		&broker.Message{Exchange: "front", Headers: map[string]any{"n": 3}, ID: "h"}))
	for queue := range c.Queues {
		equal(t, "message", rt.Take(t, b, queue, 1)[0].ID, queue)
		rt.AwaitDepth(t, b, queue, 0)
	}
}

func TestConflictNamesBothValuesAndChangesNothing(t *testing.T) {
	b, old, added := rt.Dial(t, rt.URL(t)), rt.Name(t), rt.Name(t)
	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Exchanges: exchanges{old: {}}, Queues: queues{old: {TTL: time.Second}}}))

	err := topology.Declare(t.Context(), b, topology.Config{Exchanges: exchanges{added: {}}, Queues: queues{old: {TTL: 2 * time.Second}, added: {}}})
	conflict, _ := errors.AsType[*topology.ConflictError](err)
	equal(t, "conflict", conflict, &topology.ConflictError{Kind: "queue", Name: old, Argument: "x-message-ttl", Want: `"2000"`, Have: `"1000"`})
	if _, err := b.InspectQueue(t.Context(), added); !errors.Is(err, topology.ErrNotFound) {
		t.Errorf("the other queue: %v", err)
	}
	if err := b.InspectExchange(t.Context(), added); !errors.Is(err, topology.ErrNotFound) {
		t.Errorf("the exchange: %v", err)
	}

	err = topology.Declare(t.Context(), b, topology.Config{Exchanges: exchanges{old: {Type: topology.Fanout}}})
	conflict, _ = errors.AsType[*topology.ConflictError](err)
	equal(t, "conflict", conflict, &topology.ConflictError{Kind: "exchange", Name: old, Argument: "type", Want: `"fanout"`, Have: `"topic"`})

	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: queues{old: {AlsoAccept: args{"x-message-ttl": 1000}}}}))
}

func TestMissingExternalObjectIsNamed(t *testing.T) {
	b, name := rt.Dial(t, rt.URL(t)), rt.Name(t)
	err := topology.Declare(t.Context(), b, topology.Config{Queues: queues{name: {External: new(true)}}})
	if !errors.Is(err, topology.ErrNotFound) || !strings.Contains(fmt.Sprint(err), name) {
		t.Fatal(err)
	}
}

func TestDelayedExchangeWithoutThePluginFailsPromptly(t *testing.T) {
	b, name := rt.Dial(t, rt.NewVHost(t).URL), "later"
	err := topology.Declare(t.Context(), b, topology.Config{Exchanges: exchanges{name: {Delayed: new(true)}}})
	if !strings.Contains(fmt.Sprint(err), "x-delayed-message") {
		t.Fatal(err)
	}
}

func TestTheBrokerDeadLettersWhatExpiresOrIsReturnedTooOften(t *testing.T) {
	b, waiting, work := rt.Dial(t, rt.URL(t)), rt.Name(t), rt.Name(t)
	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: queues{
		waiting: {TTL: 50 * time.Millisecond, DeadLetterTo: target{Queue: work}},
		work:    {DeliveryLimit: 2},
	}}))
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: work, ID: "expired", TTL: time.Millisecond}))
	equal(t, "dead letter", rt.Take(t, b, work+".dlq", 1)[0].ID, "expired")

	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: waiting, ID: "waited"}))
	for returns := range 3 {
		rt.AwaitDepth(t, b, work, 1)
		browser, err := b.Browse(t.Context(), work)
		rt.Must(t, err)
		d, err := browser.Next(t.Context())
		rt.Must(t, err)
		equal(t, "returns", d.Returns, returns)
		rt.Must(t, browser.Close(t.Context()))
	}
	equal(t, "dead letter", rt.Take(t, b, work+".dlq", 1)[0].ID, "waited")
}
