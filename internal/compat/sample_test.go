package compat

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// The files in testdata/a9f26b0 are what that release stored for a service with
// the topology shop, given copies of sample under several ids. They were read
// back with the plain clients of RabbitMQ 4.2 and of each database. The times in
// the tables were then moved into the past.

var shop = topology.Config{
	Exchanges: map[string]topology.Exchange{"orders": {}},
	Queues: map[string]topology.Queue{
		"billing": {},
		"bounded": {TTL: time.Minute, MaxLength: 10, MaxBytes: 100_000, SingleActiveConsumer: new(true), DeliveryLimit: 5},
		"urgent":  {MaxPriority: 9},
		"audit":   {DeadLetter: new(false), Delays: new(false)},
	},
	Bindings: map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"}},
}

func sample(id string) *broker.Message {
	sent := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	return &broker.Message{
		Exchange: "orders", RoutingKey: "order.placed", ID: id, Timestamp: sent, Priority: 7,
		CorrelationID: "c1", Type: "Order", ContentType: "application/octet-stream", ReplyTo: "replies", AppID: "shop",
		Headers: map[string]any{
			"text": "é", "flag": true, "small": int32(7), "large": int64(1<<53 + 1), "share": 0.5, "bytes": []byte{0, 255},
			"time": sent, "list": []any{"a", int64(1)}, "table": map[string]any{"inner": "x"}, "nothing": nil,
		},
		Body: []byte("order \x00\xff"),
	}
}

// checkWhole checks that m has the body, every property and every header of sample.
func checkWhole(t *testing.T, m *broker.Message) {
	t.Helper()
	content := func(m *broker.Message) []any {
		headers := map[string]any{}
		for name := range sample("").Headers {
			if value, found := m.Headers[name]; found {
				if at, isTime := value.(time.Time); isTime {
					value = at.Unix()
				}
				headers[name] = value
			}
		}
		return []any{m.Timestamp.Unix(), m.Priority, m.CorrelationID, m.Type, m.ContentType, m.ReplyTo, m.AppID, m.Transient, headers, m.Body}
	}
	same(t, m.ID, content(m), content(sample(m.ID)))
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\ngot  %#v\nwant %#v", what, got, want)
	}
}

func stored(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "a9f26b0", name))
	rt.Must(t, err)
	return data
}
