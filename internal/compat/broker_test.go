package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
)

func TestABrokerThatTheReleaseLeftBehind(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	v.Do(http.MethodPost, "definitions/"+v.Name, json.RawMessage(stored(t, "definitions.json")))
	b, ch := rt.Dial(t, v.URL), rt.Plain(t, v.URL)
	restore(t, ch, "waiting.jsonl")
	restore(t, ch, "dead-letters.jsonl")

	// Starting declares the topology over the release's objects.
	handled := make(chan *broker.Message, 10)
	r := warren.NewRouter(b, shop)
	r.Use(middleware.Standard()...)
	r.Handle("billing", warren.HandlerFunc(func(_ context.Context, m *broker.Message) error {
		kept := *m
		handled <- &kept
		return nil
	}))
	rt.Run(t, r)
	type arrival struct {
		exchange, routingKey string
		attempt              int
	}
	expect := func(t *testing.T, want map[string]arrival) {
		t.Helper()
		got := map[string]arrival{}
		for range want {
			m := rt.Receive(t, handled)
			checkWhole(t, m)
			got[m.ID] = arrival{m.Exchange, m.RoutingKey, m.Attempt}
		}
		same(t, "handled", got, want)
	}

	t.Run("waiting messages", func(t *testing.T) {
		expect(t, map[string]arrival{"retried": {"orders", "order.placed", 2}, "delayed": {"", "billing", 1}})
	})

	dlq := deadletter.Queue{Broker: b, Name: "billing.dlq"}
	readAndReplay := func(t *testing.T) {
		rt.AwaitDepth(t, b, dlq.Name, 2)
		causes := map[string]string{}
		rt.Must(t, dlq.Browse(t.Context(), deadletter.Filter{}, func(l *deadletter.Letter) error {
			checkWhole(t, &l.Message)
			same(t, "origin", l.Origin, deadletter.Origin{Queue: "billing", Exchange: "orders", RoutingKey: "order.placed"})
			same(t, "year of failure", l.FailedAt.Year(), 2027)
			causes[l.ID] = l.Cause
			return nil
		}))
		same(t, "cause", causes["failed"], "card declined")
		if !strings.Contains(causes["expired"], "expired") {
			t.Errorf("the cause of an expired message is %q", causes["expired"])
		}
		_, err := dlq.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{})
		rt.Must(t, err)
		expect(t, map[string]arrival{"failed": {"orders", "order.placed", 1}, "expired": {"orders", "order.placed", 1}})
	}
	t.Run("dead letters", readAndReplay)

	t.Run("an export", func(t *testing.T) {
		_, err := dlq.Import(t.Context(), bytes.NewReader(stored(t, "export.jsonl")))
		rt.Must(t, err)
		readAndReplay(t)
	})
}

// restore sends each recorded message to the exchange that it last came through,
// with the plain client, so that it lies in its queue as the release left it.
func restore(t *testing.T, ch *amqp.Channel, name string) {
	t.Helper()
	for line := range bytes.Lines(stored(t, name)) {
		var m struct {
			Exchange, RoutingKey string
			Headers              header
			amqp.Publishing
		}
		rt.Must(t, json.Unmarshal(line, &m))
		m.Publishing.Headers = m.Headers.value().(amqp.Table)
		confirmation, err := ch.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, false, false, m.Publishing)
		if rt.Must(t, err); !confirmation.Wait() {
			t.Fatalf("the broker refused %s", m.MessageId)
		}
	}
}

// header is a recorded value, of which one field is set, or none for nil.
type header struct {
	String  *string
	Bool    *bool
	Uint8   *uint8
	Int32   *int32
	Int64   *int64
	Float64 *float64
	Time    *time.Time
	Bytes   []byte
	List    []header
	Table   map[string]header
}

func (h header) value() any {
	switch {
	case h.Table != nil:
		table := amqp.Table{}
		for name, inner := range h.Table {
			table[name] = inner.value()
		}
		return table
	case h.List != nil:
		var list []any
		for _, inner := range h.List {
			list = append(list, inner.value())
		}
		return list
	case h.Bytes != nil:
		return h.Bytes
	}
	for _, field := range reflect.ValueOf(h).Fields() {
		if !field.IsNil() {
			return field.Elem().Interface()
		}
	}
	return nil
}
