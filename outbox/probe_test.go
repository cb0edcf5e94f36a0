package outbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

const maxRetryPause = 30 * time.Second

// siblings is an exchange whose orders go to a queue that holds ten and to a
// healthy one. Its invoices go to the healthy one alone.
type siblings struct {
	box
	mq                      broker.Broker
	exchange, full, healthy string
}

func newSiblings(b box, mq broker.Broker, full, healthy string) siblings {
	must(b.t, topology.Declare(b.t.Context(), mq, topology.Config{
		Exchanges: map[string]topology.Exchange{full: {}},
		Queues:    map[string]topology.Queue{full: {Type: topology.Classic, MaxLength: 10}, healthy: {Type: topology.Classic}},
		Bindings: map[string]topology.Binding{
			"full":    {Exchange: full, Queue: full, RoutingKey: "order.*"},
			"healthy": {Exchange: full, Queue: healthy, RoutingKey: "#"},
		},
	}))
	return siblings{b, mq, full, full, healthy}
}

// commitOrders writes n orders, spread over this many routing keys.
func (s siblings) commitOrders(n, keys int) {
	var msgs []*broker.Message
	for i := range n {
		msgs = append(msgs, &broker.Message{Exchange: s.exchange, RoutingKey: fmt.Sprint("order.", i%keys)})
	}
	s.commit(msgs...)
}

func (s siblings) depth(queue string) int {
	state, err := s.mq.InspectQueue(s.t.Context(), queue)
	must(s.t, err)
	return state.Messages
}

func (s siblings) expectCopies(atMost int, when string) {
	s.t.Helper()
	if n := s.depth(s.healthy); n > atMost {
		s.t.Fatalf("%s, the healthy queue has %d messages, want at most %d", when, n, atMost)
	}
}

// onFakeClock runs a test with SQLite and a broker in memory.
func onFakeClock(t *testing.T, c outbox.Config, test func(*testing.T, box, *memory.Broker)) {
	synctest.Test(t, func(t *testing.T) {
		b, mq := open(t, outbox.SQLite).box(c), memory.New()
		b.SetMaxOpenConns(1)
		t.Cleanup(func() { _ = mq.Close() })
		test(t, b, mq)
	})
}

func TestFullQueueDoesNotFloodItsSiblings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ keys, probes int }{{1, 1}, {200, 5}} {
		var log bytes.Buffer
		onFakeClock(t, outbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, b box, mq *memory.Broker) {
			s := newSiblings(b, mq, "full", "healthy")
			s.commitOrders(200, c.keys)
			stop := b.relay(mq)
			time.Sleep(35 * time.Second) // five attempts
			s.expectCopies(200+5*c.probes, "after 35 s")

			before := s.depth(s.healthy)
			b.commit(&broker.Message{Exchange: s.exchange, RoutingKey: "invoice.sent"})
			if time.Sleep(time.Second); s.depth(s.healthy) != before+1 {
				t.Error("a message that does not go to the full queue was held back")
			}

			stop()
			b.relay(mq)
			time.Sleep(35 * time.Second)
			s.expectCopies(before+1+5*c.probes, "after another relay took over")

			for range 20 { // a slow consumer, whose queue fills again and again
				rabbittest.Take(t, mq, s.full, 10)
				time.Sleep(maxRetryPause + time.Second)
			}
			b.await(outbox.Stats{})
			s.expectCopies(600+100*c.probes, "in the end")
		})
		if !strings.Contains(log.String(), "exchange=full routing_key=order.") {
			t.Errorf("no warning names the exchange and key:\n%.1000s", &log)
		}
	}
}

func TestFullQueueOnRabbitMQ(t *testing.T) {
	t.Parallel()
	conn := rabbittest.Dial(t, rabbittest.URL(t))
	b := open(t, outbox.PostgreSQL).box(outbox.Config{})
	s := newSiblings(b, conn, rabbittest.Name(t), rabbittest.Name(t))
	s.commitOrders(20, 1)
	stop := b.relay(conn)
	attempts := func() (n int) {
		must(t, b.QueryRow(b.named("SELECT sum(attempts) FROM @outbox")).Scan(&n))
		return n
	}
	eventually(t, "two probes are refused", func() bool { return attempts() >= 22 })
	stop()
	if s.expectCopies(attempts(), "while the queue is full"); attempts() >= 30 {
		t.Error("every refused row was tried again")
	}
	rabbittest.Take(t, conn, s.full, 10)
	b.relay(conn)
	b.await(outbox.Stats{})
	rabbittest.AwaitDepth(t, conn, s.full, 10)
}

func TestLateSubscriberNeedsNoPerson(t *testing.T) {
	t.Parallel()
	onFakeClock(t, outbox.Config{Logger: slog.New(slog.DiscardHandler)}, func(t *testing.T, b box, mq *memory.Broker) {
		b.commit(msg("a", "k"), msg("b", "k"), &broker.Message{ID: "misspelled", RoutingKey: "qq", Type: "l"}, msg("c", "l"))
		b.relay(mq)
		time.Sleep(10 * time.Minute)
		must(t, topology.Declare(t.Context(), mq, topology.Config{Queues: map[string]topology.Queue{"q": {}}}))
		time.Sleep(maxRetryPause + time.Second)
		if got := fmt.Sprint(ids(rabbittest.Take(t, mq, "q", 2))); got != "[a b]" {
			t.Errorf("the queue had %s", got)
		}

		for f, err := range b.Retrying(context.Background()) {
			must(t, err)
			if n, err := b.Discard(t.Context(), f.Row); n != 1 || err != nil || f.MessageID != "misspelled" || f.Attempts > 30 {
				t.Errorf("discarded %d of %+v: %v", n, f, err)
			}
		}
		b.await(outbox.Stats{})
	})
}
