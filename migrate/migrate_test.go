package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/management"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

func (r rig) refused(err error, why string) {
	r.Helper()
	if !errors.Is(err, migrate.ErrRefused) || !strings.Contains(err.Error(), why) {
		r.Fatalf("got %v, want a refusal with %q", err, why)
	}
}

// peek returns the first n messages of queue, and leaves them there.
func (r rig) peek(queue string, n int) (msgs []broker.Message) {
	r.Helper()
	rt.AwaitDepth(r.T, r, queue, n)
	deliveries := make(chan *broker.Delivery, n)
	consumer, err := r.Consume(r.Context(), queue, n, func(d *broker.Delivery) { deliveries <- d })
	r.must(err)
	for range n {
		m := rt.Receive(r.T, deliveries).Message
		m.Redelivered = false
		msgs = append(msgs, m)
	}
	r.must(consumer.Close(r.Context()))
	rt.AwaitDepth(r.T, r, queue, n)
	return msgs
}

func TestMessagesAndOtherBindingsSurviveBothWays(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		theirs := []topology.BindingSpec{
			{Exchange: "amq.topic", Queue: "billing", RoutingKey: "refund.#"},
			{Exchange: "amq.headers", Queue: "billing", Arguments: topology.Arguments{"x-match": "all", "level": int32(3)}},
		}
		for _, b := range theirs {
			r.must(r.Bind(r.Context(), b))
		}
		r.must(r.Publish(r.Context(),
			&broker.Message{
				Exchange: "orders", RoutingKey: "order.placed", ID: "a", Timestamp: time.Unix(1e9, 0), CorrelationID: "c", Type: "t",
				ContentType: "text/plain", ContentEncoding: "utf-8", ReplyTo: "r", AppID: "app", Priority: 3, TTL: time.Hour, Body: []byte{0, 255},
				Headers: map[string]any{"n": int32(7), "list": []any{"x", true}, "CC": []any{"order.paid"}},
			},
			&broker.Message{RoutingKey: "billing", ID: "retry", Transient: true, Headers: map[string]any{
				broker.HeaderOriginalQueue: "billing", broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.paid", broker.HeaderAttempt: 4,
			}},
			&broker.Message{Exchange: "amq.headers", ID: "theirs", Headers: map[string]any{"level": 3}},
			&broker.Message{RoutingKey: "billing", ID: "direct"}))
		before := r.peek("billing", 4)
		if before[1].Attempt != 4 {
			r.Fatalf("the retry is %+v", before[1])
		}
		for _, c := range []topology.Config{quorum, classic} {
			changes := r.migrate(c)
			if len(changes) != 1 || changes[0].Differences[0].Argument != "x-queue-type" || changes[0].Messages != 4 || len(changes[0].OtherBindings) != 2 {
				r.Fatalf("changes: %+v", changes)
			}
			if after := r.peek("billing", 4); !reflect.DeepEqual(after, before) {
				r.Errorf("the messages are\n%+v\nand were\n%+v", after, before)
			}
			r.isTidy(c, theirs...)
		}
		if again := r.migrate(classic); len(again) > 0 {
			r.Errorf("a second run made %+v", again)
		}
	})
}

func TestNewBindingsAreMadeAndRetiredOnesGo(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(10)
		next := shop(topology.Queue{DeadLetterTo: topology.DeadLetterTarget{Queue: "parked"}})
		next.Exchanges["refunds"] = topology.Exchange{Type: topology.Fanout}
		next.Bindings["refunds"] = topology.Binding{Exchange: "refunds", Queue: "billing"}
		next.Bindings["paid"] = topology.Binding{Exchange: "orders", Queue: "billing", RoutingKey: "order.paid", Retired: new(true)}
		r.migrate(next)
		r.holds("billing", 10)
		r.isTidy(next, topology.BindingSpec{Exchange: "warren.dlx", Queue: "billing.dlq", RoutingKey: "billing.dlq"})
	})
}

func TestDeadLettersKeepTheirRecord(t *testing.T) {
	onBoth(t, func(r rig) {
		old := shop(topology.Queue{})
		old.DeadLetter.Queue.Arguments = topology.Arguments{"x-overflow": nil} // as the first release made it
		r.declare(old)
		expiring := order(0)
		expiring.TTL = time.Millisecond
		r.must(r.Publish(r.Context(), expiring))
		rt.AwaitDepth(r.T, r, "billing.dlq", 1)
		r.must(r.Publish(r.Context(), &broker.Message{Exchange: "warren.dlx", RoutingKey: "billing.dlq", ID: "failed", Headers: map[string]any{
			broker.HeaderOriginalQueue: "billing", broker.HeaderException: "declined", broker.HeaderFailedAttempts: 5,
		}}))
		letters := func() (all []string) {
			r.must(deadletter.Queue{Broker: r.Broker, Name: "billing.dlq"}.Browse(r.Context(), deadletter.Filter{}, func(l *deadletter.Letter) error {
				all = append(all, fmt.Sprint(l.ID, l.Origin, l.Cause, l.Attempts, l.FailedAt.Unix()))
				return nil
			}))
			rt.AwaitDepth(r.T, r, "billing.dlq", 2)
			return all
		}
		before, current := letters(), shop(topology.Queue{})
		if changes := r.migrate(current); len(changes) > 0 {
			r.Fatalf("a queue that is accepted as it is was migrated: %+v", changes)
		}
		if changes := r.migrate(current, "billing.dlq"); len(changes) != 1 || changes[0].Differences[0].Argument != "x-overflow" {
			r.Fatalf("changes: %+v", changes)
		}
		if after := letters(); !reflect.DeepEqual(after, before) {
			r.Errorf("the letters are\n%q\nand were\n%q", after, before)
		}
	})
}

func TestAMovedMessageThatExpiresNamesItsOrigin(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(1)
		r.migrate(shop(topology.Queue{TTL: 50 * time.Millisecond}))
		rt.AwaitDepth(r.T, r, "billing.dlq", 1)
		r.must(deadletter.Queue{Broker: r.Broker, Name: "billing.dlq"}.Browse(r.Context(), deadletter.Filter{}, func(l *deadletter.Letter) error {
			if want := (deadletter.Origin{Queue: "billing", Exchange: "orders", RoutingKey: "order.placed"}); l.Origin != want {
				r.Errorf("the origin is %+v", l.Origin)
			}
			return nil
		}))
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	onBoth(t, func(r rig) {
		ctx := r.Context()
		r.declare(classic)
		r.fill(10)
		run := func(c topology.Config) error {
			_, err := migrate.Run(ctx, r.Broker, c, r.options)
			return err
		}
		r.refused(run(shop(topology.Queue{MaxLength: 9})), "holds 10 messages")

		otherExchange := shop(topology.Queue{})
		otherExchange.Exchanges["orders"] = topology.Exchange{Type: topology.Direct}
		r.refused(run(otherExchange), `exchange "orders"`)

		_, err := migrate.Run(ctx, struct{ broker.Broker }{r.Broker}, quorum, migrate.Options{})
		r.refused(err, "--management-url")

		consumer, err := r.Consume(ctx, "billing", 1, func(*broker.Delivery) {})
		r.must(err)
		r.refused(run(quorum), "1 of its consumers did not stop")
		r.must(consumer.Close(ctx))
		r.isTidy(classic)
		r.holds("billing", 10)
	})
}

func TestAQueueThatIsFedDirectlyIsLeftAsItWas(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		feeding, stop := context.WithCancel(r.Context())
		sent := make(chan int)
		go func() {
			n := 0
			for ; feeding.Err() == nil; time.Sleep(20 * time.Millisecond) {
				if err := r.Publish(r.Context(), &broker.Message{RoutingKey: "billing"}, order(n)); err != nil {
					r.Error(err)
				}
				n += 2
			}
			sent <- n
		}()
		_, err := migrate.Run(r.Context(), r.Broker, quorum, r.options)
		stop()
		rt.AwaitDepth(r.T, r, "billing", <-sent)
		r.refused(err, "straight to the queue")
		r.must(r.DeleteQueue(r.Context(), "billing.warren-late"))
		r.isTidy(classic)
	})
}

func TestAPolicyThatWouldLoseWaitingMessagesIsRefused(t *testing.T) {
	t.Parallel()
	r := onRabbitMQ(t)
	r.declare(classic)
	r.vhost.Policy("short-lived", `^(?!billing$)`, map[string]any{"expires": 60_000})
	_, err := migrate.Plan(r.Context(), r.Broker, quorum, r.options)
	r.refused(err, "expires = 60000")
}

// The shared broker keeps no statistics, and offers a message again only after three minutes.
func TestWithStatistics(t *testing.T) {
	t.Parallel()
	node := rt.Node(t, &servers.RabbitMQ{Management: true, Advanced: `[
		{rabbitmq_management_agent, [{disable_metrics_collector, false}]},
		{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 15000}]}].`})
	r := rig{T: t, Broker: rt.Dial(t, node.URL()), options: migrate.Options{ManagementURL: broker.Secret(node.ManagementURL())}}
	r.withRetry(4 * time.Second)
	r.must(r.DeleteQueue(t.Context(), "billing"))

	// Other consumers are named.
	_, err := rt.Plain(t, node.URL()).Consume("invoices.dlq", "legacy-app", false, false, false, false, nil)
	r.must(err)
	changed := successor
	changed.DeadLetter.Queue.Type = topology.Classic
	rt.Eventually(t, "the consumer is named", func() bool {
		time.Sleep(200 * time.Millisecond)
		_, err = migrate.Plan(t.Context(), r.Broker, changed, r.options)
		return strings.Contains(fmt.Sprint(err), `of user "guest"`)
	})
	r.refused(err, `"legacy-app" of user "guest" at 127.0.0.1:`)

	// A retry that the exit of a deleted queue holds back is rescued.
	api, err := management.New(node.ManagementURL(), broker.Config{})
	r.must(err)
	for _, empty := range []bool{true, false} {
		queue := map[bool]string{true: "invoices", false: "warren.delay.to.billing"}[empty]
		rt.Eventually(t, queue+" is counted", func() bool {
			time.Sleep(200 * time.Millisecond)
			was, err := api.WasEmpty(t.Context(), queue)
			return err == nil && was == empty
		})
	}
	_, err = r.retire("invoices")
	r.must(err)
	r.isTheRetry(rt.Take(t, r, "invoices", 1)[0])
	r.gone("billing", "billing.dlq", "warren.delay.to.billing")
}

func TestTheListedBindingsAreEnoughIfOneSaysSo(t *testing.T) {
	t.Parallel()
	r := onRabbitMQ(t)
	r.declare(classic)
	r.fill(10)
	// A message that the client cannot read whole cannot be sent again.
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"deeper": deep}
	}
	r.must(rt.Plain(t, r.vhost.URL).PublishWithContext(t.Context(), "", "billing", false, false, amqp.Publishing{Headers: deep}))
	rt.AwaitDepth(t, r, "billing", 11)
	r.options = migrate.Options{OnlyListedBindings: true}
	if changes := r.migrate(quorum); changes[0].Rejected != 1 {
		t.Errorf("changes: %+v", changes)
	}
	r.holds("billing", 10)
	rt.AwaitDepth(t, r, "billing.dlq", 1)
	r.isTidy(quorum)
}

func TestNobodyDeclaresAQueueWhileItIsMigrated(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(10)
		other, steps := r.connect(), 0
		old, err := classic.Resolve()
		r.must(err)
		r.options.Progress = func(p migrate.Progress) {
			if p.Step != "making the new queue" {
				return
			}
			steps++
			r.must(old.Declare(r.Context(), other))
			_, err := old.Repair(r.Context(), other, true)
			r.must(err)
			if _, err := other.InspectQueue(r.Context(), "billing"); !errors.Is(err, topology.ErrNotFound) {
				r.Errorf("the old queue is back: %v", err)
			}
			if _, err := migrate.Run(r.Context(), other, quorum, migrate.Options{OnlyListedBindings: true}); !errors.Is(err, migrate.ErrBusy) {
				r.Errorf("a second migration: %v", err)
			}
		}
		if r.migrate(quorum); steps != 1 {
			r.Errorf("the step came %d times", steps)
		}
		r.holds("billing", 10)
	})
}

func TestRetriesThatComeDueMeanwhileArrive(t *testing.T) {
	t.Parallel()
	r := onRabbitMQ(t)
	next := shop(topology.Queue{Delays: new(true), TTL: time.Hour})
	r.declare(shop(topology.Queue{Delays: new(true)}))
	const n = 200
	retries := make([]*broker.Message, n)
	for i := range retries {
		retries[i] = &broker.Message{RoutingKey: "billing", ID: fmt.Sprint(i), Delay: time.Duration(i+1) * 25 * time.Millisecond, Headers: map[string]any{
			broker.HeaderOriginalQueue: "billing", broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.paid", broker.HeaderAttempt: 3,
		}}
	}
	r.must(r.Publish(t.Context(), retries...))
	r.migrate(next)
	for seen := map[string]bool{}; len(seen) < n; {
		m := rt.Take(t, r, "billing", 1)[0]
		if seen[m.ID] = true; m.Attempt != 3 || m.Exchange != "orders" || m.RoutingKey != "order.paid" {
			t.Fatalf("got %+v", m)
		}
	}
	r.must(r.DeleteQueue(t.Context(), "billing.warren-late"))
	r.isTidy(next)
}

func TestKilledAtEachStepItLosesNothing(t *testing.T) {
	inMemory(t, func(r rig) {
		r.declare(classic)
		r.fill(3000)
		kills := r.killAtEachStep(func(b broker.Broker) error {
			_, err := migrate.Run(r.Context(), b, quorum, r.options)
			return err
		})
		if kills < 40 {
			r.Errorf("it was killed only %d times", kills)
		}
		r.isTidy(quorum)
		state, err := r.InspectQueue(r.Context(), "billing")
		r.must(err)
		var seen ledger
		for _, m := range rt.Take(r.T, r, "billing", state.Messages) {
			seen.add(m)
		}
		seen.await(r, 3000)
	})
}

func TestMessagesThatConsumersGaveBackKeepTheirOrder(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(quorum)
		r.fill(1500)
		for _, window := range []int{1000, 200, 3} { // each leaves its messages behind the rest of the last one's
			rt.AwaitDepth(r.T, r, "billing", 1500)
			consumer, err := r.Consume(r.Context(), "billing", window, func(*broker.Delivery) {})
			r.must(err)
			rt.AwaitDepth(r.T, r, "billing", 1500-window)
			r.must(consumer.Close(r.Context()))
		}
		rt.AwaitDepth(r.T, r, "billing", 1500)
		r.migrate(classic)
		r.holds("billing", 1500)
	})
}
