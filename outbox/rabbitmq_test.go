package outbox_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

func TestOnRabbitMQ(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		conn, name, later := rabbittest.Dial(t, rabbittest.URL(t)), rabbittest.Name(t), rabbittest.Name(t)
		declare := func(exchange string) {
			must(t, topology.Declare(t.Context(), conn, topology.Config{
				Exchanges: map[string]topology.Exchange{exchange: {}},
				Queues:    map[string]topology.Queue{name: {}},
				Bindings:  map[string]topology.Binding{"b": {Exchange: exchange, Queue: name, RoutingKey: "bound"}},
			}))
		}
		declare(name)
		b := d.box(outbox.Config{MaxAttempts: 1})
		b.commit(
			&broker.Message{ID: "no exchange", Exchange: later, RoutingKey: "bound", Type: "k"},
			&broker.Message{ID: "behind", Exchange: name, RoutingKey: "bound", Type: "k"},
			&broker.Message{ID: "no binding", Exchange: name, RoutingKey: "unbound"},
			&broker.Message{ID: "optional", Exchange: name, RoutingKey: "unbound", AllowUnroutable: true},
			&broker.Message{ID: "delayed", Exchange: name, RoutingKey: "bound", Delay: 100 * time.Millisecond},
		)
		b.relay(conn)
		b.await(outbox.Stats{Failed: 2, Held: 1})
		declare(later)
		_, err := b.Resend(t.Context(), b.failures()[0].Row)
		must(t, err)
		b.await(outbox.Stats{Failed: 1})
		if got := ids(rabbittest.Take(t, conn, name, 3)); !slices.Equal(got, []string{"delayed", "no exchange", "behind"}) {
			t.Errorf("the queue had %q", got)
		}
	})
}

// The broker answers a body over its limit by closing the channel, which leaves
// the fate of every message beside it unknown.
func TestBodyOverTheBrokersLimit(t *testing.T) {
	t.Parallel()
	generous := broker.Config{MaxBodySize: 1 << 30}
	conn, name := rabbittest.Dial(t, rabbittest.URL(t), generous), rabbittest.Name(t)
	if strings.HasPrefix(conn.Status().Version, "3.") {
		t.Skip("the limit is 128 MiB before RabbitMQ 4")
	}
	must(t, topology.Declare(t.Context(), conn, topology.Config{Queues: map[string]topology.Queue{name: {}}}))
	b := open(t, outbox.PostgreSQL).box(outbox.Config{}, generous)
	msgs := numbered("m", "", 20)
	for _, m := range msgs {
		m.RoutingKey = name
	}
	msgs[10].Body = make([]byte, 17<<20)
	b.commit(msgs...)
	b.relay(conn)
	b.await(outbox.Stats{Failed: 1})
	if f := b.failures()[0]; f.MessageID != "m10" || !strings.Contains(f.Reason, "larger than") {
		t.Errorf("got %+v", f)
	}
	for seen := map[string]bool{}; len(seen) < 19; {
		seen[rabbittest.Take(t, conn, name, 1)[0].ID] = true
	}
}
