package faults

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

const frameSize = 128 << 10

// foreign is a message from another client.
type foreign struct {
	amqp.Publishing
	kept amqp.Table // the headers that its dead letter must still have
}

func foreignMessages(user, copyTo string) map[string]foreign {
	everyType := amqp.Table{
		"nil": nil, "bool": true, "int8": int8(-8), "uint8": uint8(8), "int16": int16(-16), "uint16": uint16(16),
		"int32": int32(-32), "uint32": uint32(32), "int64": int64(-1 << 40), "float32": float32(1.5), "float64": 2.5,
		"decimal": amqp.Decimal{Scale: 2, Value: 314}, "string": "é\x00\xff", "bytes": []byte{0, 255}, "time": time.Unix(1e9, 0),
		"array": []any{int32(1), "two", nil, []any{true}, amqp.Table{"in": amqp.Decimal{Value: 1}}}, "table": amqp.Table{"empty": amqp.Table{}},
		"": "no name", strings.Repeat("n", 255): "longest name",
	}
	cases := map[string]foreign{
		"no properties":     {},
		"every header type": {amqp.Publishing{Headers: everyType}, everyType},
		"CC":                {Publishing: amqp.Publishing{Headers: amqp.Table{"CC": []any{copyTo}, "BCC": []any{"nowhere"}}}},
		"another user's id": {Publishing: amqp.Publishing{UserId: user}},
		"an expiration":     {Publishing: amqp.Publishing{Expiration: "600000"}},
		"a high priority":   {Publishing: amqp.Publishing{Priority: 255}},
		"a 1 MiB error":     {},
		"longest properties": {Publishing: amqp.Publishing{
			MessageId: strings.Repeat("\xff", 255), CorrelationId: strings.Repeat("c", 255), Type: strings.Repeat("t", 255),
			ContentType: strings.Repeat("/", 255), ReplyTo: strings.Repeat("r", 255), AppId: strings.Repeat("a", 255),
		}},
	}
	for _, wrong := range []any{"text", int64(-7), true, nil, 2.5, []any{"a", int32(1)}, amqp.Table{"a": "b"}, []byte{1}} {
		headers := amqp.Table{}
		for _, name := range []string{
			broker.HeaderOriginalExchange, broker.HeaderOriginalRoutingKey, broker.HeaderOriginalQueue, broker.HeaderAttempt,
			broker.HeaderFailedAttempts, broker.HeaderException, broker.HeaderDeadLetterQueue, "x-warren-priority", "x-warren-publish",
			"x-delivery-count", "x-death", "x-last-death-queue", "info", "traceparent", "tracestate", "baggage",
		} {
			headers[name] = wrong
		}
		cases[fmt.Sprintf("our headers as %T", wrong)] = foreign{Publishing: amqp.Publishing{Headers: headers}}
	}
	// Each leaves less room for what a retry, a dead letter and the broker add.
	for _, room := range []int{30_000, 13_000, 10_000, 5000, 3000, 1000, 600} {
		headers := amqp.Table{"big": strings.Repeat("h", frameSize-room)}
		cases[fmt.Sprintf("headers within %d of the frame", room)] = foreign{amqp.Publishing{Headers: headers}, headers}
	}
	return cases
}

// Each message goes to a queue whose handler takes it, and to one whose handler
// fails it twice.
func TestForeignMessagesAreHandledOrDeadLetteredWholeAndOnce(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	user, userURL := v.User(".*", ".*", ".*")
	g := newRig(t, v.URL, queues("takes", "fails", "copied"), broker.Use(middleware.Outgoing()...))
	g.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 2, Initial: twoSteps})...)
	var mu sync.Mutex
	attempts := map[string][]int{}
	handle := func(_ context.Context, m *warren.Message) error {
		mu.Lock()
		defer mu.Unlock()
		key := m.Queue + ": " + string(m.Body)
		switch attempts[key] = append(attempts[key], m.Attempt); {
		case m.Queue == "takes":
			return nil
		case string(m.Body) == "a 1 MiB error":
			return fmt.Errorf("%w: %s", errDeclined, strings.Repeat("é", 1<<19))
		}
		return errDeclined
	}
	g.HandleFunc("takes", handle)
	g.HandleFunc("fails", handle)
	stop := rt.Run(t, g)

	cases, ch := foreignMessages(user, "copied"), rt.Plain(t, userURL)
	for name, c := range cases {
		for _, queue := range []string{"takes", "fails"} {
			c.Body = []byte(name)
			confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, c.Publishing)
			if rt.Must(t, err); !confirm.Wait() {
				t.Fatalf("%s: the broker refused it", name)
			}
		}
	}
	rt.AwaitDepth(t, g.admin, "fails.dlq", len(cases))
	rt.AwaitDepth(t, g.admin, "takes", 0)
	rt.Must(t, stop())
	for queue, depth := range map[string]int{"takes": 0, "takes.dlq": 0, "fails": 0, "fails.dlq": len(cases), "copied": 2} {
		rt.AwaitDepth(t, g.admin, queue, depth)
	}
	expect(t, "reconnects", g.conn.Status().Reconnects, 0)

	for range len(cases) {
		d, _, err := ch.Get("fails.dlq", true)
		rt.Must(t, err)
		name := string(d.Body)
		c, expected := cases[name]
		if delete(cases, name); !expected {
			t.Fatalf("%s: dead-lettered twice", name)
		}
		for header, want := range c.kept {
			if got, has := d.Headers[header]; !has || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: header %q is %.200s, want %.200s", name, header, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
			}
		}
		if c.MessageId != "" && d.MessageId != c.MessageId || d.Type != c.Type || d.ReplyTo != c.ReplyTo || d.Priority != c.Priority || d.Expiration != "" {
			t.Errorf("%s: id %q, type %q, reply-to %q, priority %d, expiration %q", name, d.MessageId, d.Type, d.ReplyTo, d.Priority, d.Expiration)
		}
		// With no room for a retry's headers, the first failure is final.
		big, _ := c.Headers["big"].(string)
		cramped, failures := len(big) > frameSize-5000, fmt.Sprint(attempts["fails: "+name])
		if taken := fmt.Sprint(attempts["takes: "+name]); taken != "[1]" || failures != "[1 2]" && (!cramped || failures != "[1]") {
			t.Errorf("%s: attempts %s where it succeeds and %s where it fails", name, taken, failures)
		}
		if cause, _ := d.Headers[broker.HeaderException].(string); !cramped && !strings.Contains(cause, errDeclined.Error()) {
			t.Errorf("%s: the cause is %.100q", name, cause)
		}
	}
}

// The broker accepts headers that would make the AMQP client drop its connection.
func TestUnreadableHeadersHarmNoOtherMessage(t *testing.T) {
	t.Parallel()
	nested := func(depth int) (v any) {
		for i := range depth {
			v = []any{amqp.Table{"in": v}, []any{v}}[i%2]
		}
		return v
	}
	wide := func(n int) amqp.Table {
		table := amqp.Table{}
		for i := range n {
			table[fmt.Sprint(i)] = nil
		}
		return table
	}
	readable := []amqp.Table{{"v": nested(32)}, {"v": make([]any, 8192)}, {"v": wide(8192)}, wide(8000)}
	unreadable := []amqp.Table{{"v": nested(33)}, {"v": make([]any, 8193)}, {"v": wide(8193)}, wide(9000), {"v": []any{make([]any, 9000)}}}
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		v, c := newVHost(t), queues("q")
		c.DefaultQueue.Type = kind
		g := newRig(t, v.URL, c)
		g.Use(middleware.Standard()...)
		handled := make(chan string, 100)
		g.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
			if handled <- m.Type; m.Type == "full" {
				return warren.Reject(nil) // and the broker's x-death overfills the frame
			}
			return nil
		})
		stop := rt.Run(t, g)
		ch := rt.Plain(t, v.URL)
		send := func(what string, headers amqp.Table) {
			rt.Must(t, ch.Publish("", "q", true, false, amqp.Publishing{Type: what, ContentType: "text/plain", Headers: headers, Body: []byte("body")}))
		}
		for _, headers := range unreadable {
			send("unreadable", headers)
		}
		for _, headers := range readable {
			send("readable", headers)
			expect(t, "handled", rt.Receive(t, handled), "readable")
		}
		send("full", amqp.Table{"big": strings.Repeat("h", frameSize-150)})
		expect(t, "handled", rt.Receive(t, handled), "full")
		rt.AwaitDepth(t, g.admin, "q.dlq", len(unreadable)+1)
		rt.Must(t, stop())
		rt.AwaitDepth(t, g.admin, "q", 0)

		for _, m := range rt.Take(t, g.conn, "q.dlq", len(unreadable)+1) {
			if why := fmt.Sprint(m.Headers[broker.HeaderUnreadable]); !strings.Contains(why, "cannot read its headers") || string(m.Body) != "body" || m.ContentType != "text/plain" {
				t.Errorf("%s: the dead letter has the reason %q, body %q and content type %q", m.Type, why, m.Body, m.ContentType)
			}
			if err := g.conn.Publish(t.Context(), m); !errors.Is(err, broker.ErrInvalid) {
				t.Errorf("%s: sending it on without some headers: %v", m.Type, err)
			}
		}
		expect(t, "reconnects", g.conn.Status().Reconnects, 0)
	}
}
