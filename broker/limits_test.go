package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/delayplan"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// limitedUser returns the URL of a user who may have n channels in all.
func limitedUser(v *rt.VHost, n int) string {
	user, url := v.User(".*", ".*", ".*")
	v.Do(http.MethodPut, "user-limits/"+user+"/max-channels", map[string]int{"value": n})
	return url
}

func TestARouterWorksWithinEightChannels(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]warren.RouteOption{
		"plain":   {warren.Concurrency(8)},
		"ordered": {warren.Concurrency(8), warren.OrderBy(func(m *warren.Message) string { return m.ID })},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testEightChannels(t, opts)
		})
	}
}

func testEightChannels(t *testing.T, opts []warren.RouteOption) {
	v := rt.NewVHost(t)
	b, admin := rt.Dial(t, limitedUser(v, 8)), rt.Dial(t, v.URL)
	rt.Must(t, admin.DeclareExchange(t.Context(), topology.ExchangeSpec{Name: "events", Type: topology.Fanout}))
	r := warren.NewRouter(b, queues(topology.Queue{}, "work"), warren.Logger(rt.Logger(t)))
	r.HandleFunc("work", func(ctx context.Context, m *warren.Message) error {
		if err := b.Publish(ctx, &broker.Message{Exchange: "events", AllowUnroutable: true}); err != nil {
			t.Error(err)
		}
		if m.Attempt == 1 { // the delays enter the ladder at different exchanges
			return warren.RetryAfter(errors.New("not yet"), topology.DelayStep<<m.Body[0])
		}
		return warren.Permanent(errors.New("never"))
	}, opts...)
	rt.Run(t, r)
	// The traffic lasts until the router has also looked at its topology and checked its queues.
	total := 0
	for start := time.Now(); time.Since(start) < 7*time.Second; time.Sleep(250 * time.Millisecond) {
		for i := range byte(10) {
			rt.Must(t, admin.Publish(t.Context(), &broker.Message{RoutingKey: "work", Body: []byte{i % 4}}))
			total++
		}
	}
	rt.AwaitDepth(t, admin, "work.dlq", total)
	if h := r.Health(); !h.Ready || h.Connection.Reconnects != 0 {
		t.Errorf("%+v", h)
	}
}

func TestTooManyRoutesForAUsersChannelsIsExplained(t *testing.T) {
	t.Parallel()
	b := rt.Dial(t, limitedUser(rt.NewVHost(t), 4))
	rt.Must(t, topology.Declare(t.Context(), b, queues(plainQueue, "work")))
	// The broker counts channels a moment late, so it may allow a few more.
	var err error
	rt.Eventually(t, "a consumer is refused, or the connection is", func() bool {
		_, err = b.Consume(t.Context(), "work", 1, func(*broker.Delivery) {})
		return err != nil || b.Status().LastError != ""
	})
	if says := fmt.Sprint(err, b.Status().LastError); !strings.Contains(says, "limit of (4)") || !strings.Contains(says, "raise the user's max-channels") {
		t.Error(says)
	}
}

func TestALimitOnQueuesIsExplainedAndLeavesNoHalfLadder(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	v.Do(http.MethodPut, "vhost-limits/"+v.Name+"/max-queues", map[string]int{"value": 6})
	b := rt.Dial(t, v.URL)
	err := topology.Declare(t.Context(), b, queues(topology.Queue{}, "work"))
	for _, want := range []string{"(6)", "max-queues", "set Delays to false"} {
		if !errors.Is(err, topology.ErrLimit) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	for _, q := range delayplan.Ladder().Queues {
		if _, err := b.InspectQueue(t.Context(), q.Name); !errors.Is(err, topology.ErrNotFound) {
			t.Errorf("%s was left: %v", q.Name, err)
		}
	}
	rt.Must(t, topology.Declare(t.Context(), b, queues(topology.Queue{Delays: new(false)}, "work")))
}

func TestADirectReplyToCallerGetsTheReplyAndNothingElse(t *testing.T) {
	b, caller := rt.Dial(t, rt.URL(t)), rt.Plain(t, rt.URL(t))
	queue := queueOn(t, b, plainQueue)
	replies, err := caller.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	rt.Must(t, err)
	rt.Must(t, caller.Publish("", queue, true, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	replyTo := rt.Take(t, b, queue, 1)[0].ReplyTo

	rt.Must(t, rt.Dial(t, rt.URL(t)).CheckPublish(t.Context(), "", replyTo))
	for _, body := range []string{"first", strings.Repeat("larger", 1000)} {
		rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: replyTo, Body: []byte(body)}))
		if got := rt.Receive(t, replies); string(got.Body) != body {
			t.Fatalf("the caller got %.20q, want %.20q", got.Body, body)
		}
	}
	rt.Must(t, caller.Close())
	if err := b.Publish(t.Context(), &broker.Message{RoutingKey: replyTo}); err != nil {
		t.Errorf("a reply to a caller that has left: %v", err)
	}
}
