package outbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

func TestOnlyCommittedMessagesAreSent(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), &sink{}
		b.relay(s)
		b.commit(msg("a", ""))
		must(t, b.write(t.Context(), msg("rolled back", "")).Rollback())
		b.commit(msg("b", ""))
		b.await(outbox.Stats{})
		s.expect(t, "a", "b")
		if n := d.count("@outbox WHERE status = 'sent' AND attempts = 1 AND routing_key = 'q'"); n != 2 {
			t.Errorf("%d rows are marked as sent", n)
		}
	})
}

func TestMessagesAreStoredIntact(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), &sink{}
		stamp := time.Unix(1e9, 0)
		want := []*broker.Message{{
			Exchange: "ex'?{now}", RoutingKey: "😀 ", ID: "id", Timestamp: stamp, CorrelationID: "c", Type: `k'"\?{now}😀`,
			ContentType: "ct", ContentEncoding: "ce", ReplyTo: "r", AppID: "a", UserID: "u", Priority: 7,
			TTL: time.Minute, AllowUnroutable: true, Transient: true, Body: bytes.Repeat([]byte{0, 0xff, 'a'}, 1<<20),
			Headers: map[string]any{"n": int16(3), "s": "\x00\xff", "big": strings.Repeat("é", 50_000), "t": map[string]any{"b": []byte{1}}},
		}, {
			Exchange: "\xff", RoutingKey: "a\x00", ID: "\x00\xfe", Type: "\xff\x00", Timestamp: stamp,
		}}
		b.commit(want...)
		b.relay(s)
		b.await(outbox.Stats{})
		got := s.messages()
		if len(got[1].Body) == 0 {
			got[1].Body = nil
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %.500s", fmt.Sprintf("%+v and %+v", got[1], got[0]))
		}
	})
}

func TestPublishNamesWhatItDidNotWrite(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{}, broker.Config{MaxBodySize: 4})
		if err := b.Publish(t.Context(), msg("a", "")); !errors.Is(err, outbox.ErrNoTransaction) {
			t.Errorf("with no transaction: %v", err)
		}
		tx, unnamed := b.write(t.Context()), &broker.Message{Delay: time.Hour}
		ctx := b.WithTx(t.Context(), tx)
		errs := broker.Errors(b.Publish(ctx, nil, unnamed, &broker.Message{Body: []byte("large")}), 3)
		if !errors.Is(errs[0], broker.ErrInvalid) || errs[1] != nil || !errors.Is(errs[2], broker.ErrInvalid) {
			t.Errorf("got %v", errs)
		}
		if !reflect.DeepEqual(unnamed, &broker.Message{Delay: time.Hour}) {
			t.Errorf("the message was changed to %+v", unnamed)
		}
		must(t, tx.Commit())
		if n := d.count("@outbox WHERE message_id <> ''"); n != 1 {
			t.Errorf("%d rows have an id, want 1", n)
		}
		for i, err := range broker.Errors(b.Publish(ctx, numbered("late", "", 150)...), 150) {
			if err == nil {
				t.Fatalf("message %d was taken after the commit", i)
			}
		}
	})
}

func numbered(name, key string, n int) (msgs []*broker.Message) {
	for i := range n {
		msgs = append(msgs, msg(fmt.Sprint(name, i), key))
	}
	return msgs
}

func TestDelay(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		const delay = 400 * time.Millisecond
		b, start := d.box(outbox.Config{}), time.Now()
		s := &sink{judge: func(m *broker.Message) error {
			if waited := time.Since(start); m.ID == "delayed" && waited < delay || m.Delay != 0 {
				t.Errorf("%s was sent after %v, with Delay %v", m.ID, waited, m.Delay)
			}
			return nil
		}}
		b.commit(
			&broker.Message{ID: "in a century", Delay: 100 * 365 * 24 * time.Hour},
			&broker.Message{ID: "overdue", Delay: -time.Hour},
			&broker.Message{ID: "delayed", Type: "k", Exchange: "events", TTL: time.Minute, Delay: delay},
			msg("not behind it", "k"),
		)
		b.relay(s)
		b.await(outbox.Stats{Delayed: 1})
		s.expect(t, "overdue", "not behind it", "delayed")
	})
}

func TestTraceAndCorrelationPassThrough(t *testing.T) {
	outgoing := broker.Use(middleware.Outgoing()...)
	b, mem := open(t, outbox.SQLite).box(outbox.Config{}, outgoing), memory.New(outgoing)
	defer mem.Close()
	must(t, topology.Declare(t.Context(), mem, topology.Config{Queues: map[string]topology.Queue{"q": {}}}))
	in := func(id byte) trace.SpanContext {
		return trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{id}, SpanID: trace.SpanID{id}})
	}
	request := middleware.WithCorrelationID(trace.ContextWithSpanContext(t.Context(), in(1)), "request-7")
	must(t, b.write(request, msg("a", "")).Commit())

	done := make(chan error)
	go func() { done <- b.Relay(trace.ContextWithSpanContext(t.Context(), in(2)), mem) }()
	t.Cleanup(func() { must(t, <-done) })
	m := rabbittest.Take(t, mem, "q", 1)[0]
	if parent, _ := m.Headers["traceparent"].(string); !strings.Contains(parent, in(1).TraceID().String()) || m.CorrelationID != "request-7" {
		t.Errorf("got %+v", m)
	}
}

func TestBodyOverMaxAllowedPacket(t *testing.T) {
	t.Parallel()
	d := open(t, outbox.MySQL)
	var limit int
	must(t, d.QueryRow("SELECT @@max_allowed_packet").Scan(&limit))
	// With interpolateParams the driver would escape each zero byte as two.
	for _, params := range []string{"", "?interpolateParams=true"} {
		b := d.connect(d.dsn+params).box(outbox.Config{}, broker.Config{MaxBodySize: 2 * limit})
		tx := b.write(t.Context())
		errs := broker.PublishEach(b.WithTx(t.Context(), tx), b,
			&broker.Message{Body: make([]byte, 900<<10)}, &broker.Message{Body: make([]byte, limit-1024)}, &broker.Message{Body: make([]byte, limit)})
		if errs[0] != nil || errs[1] != nil || !errors.Is(errs[2], broker.ErrInvalid) || !strings.Contains(errs[2].Error(), "max_allowed_packet") {
			t.Errorf("got %v", errs)
		}
		must(t, tx.Commit())
	}
	if n := d.count("@outbox"); n != 4 {
		t.Errorf("%d rows were written, want 4", n)
	}
}
