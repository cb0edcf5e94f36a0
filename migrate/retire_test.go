package migrate_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

var successor = topology.Config{Queues: map[string]topology.Queue{"invoices": {}}}

func (r rig) retire(into string) (migrate.Retirement, error) {
	return migrate.Retire(r.Context(), r.Broker, successor, "billing", migrate.RetireOptions{Options: r.options, Into: into})
}

func (r rig) gone(queues ...string) {
	r.Helper()
	for _, name := range queues {
		if _, err := r.InspectQueue(r.Context(), name); !errors.Is(err, topology.ErrNotFound) {
			r.Errorf("%s: %v", name, err)
		}
	}
}

func (r rig) withRetry(after time.Duration) {
	r.Helper()
	r.declare(shop(topology.Queue{Delays: new(true)}))
	r.declare(successor)
	r.must(r.Publish(r.Context(), &broker.Message{RoutingKey: "billing", ID: "retry", Delay: after, Headers: map[string]any{
		broker.HeaderOriginalQueue: "billing", broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.paid", broker.HeaderAttempt: 3,
	}}))
}

func (r rig) isTheRetry(m *broker.Message) {
	r.Helper()
	if m.ID != "retry" || m.Attempt != 3 || m.RoutingKey != "order.paid" {
		r.Errorf("got %+v", m)
	}
}

func (r rig) deadLetter() {
	r.Helper()
	r.must(r.Publish(r.Context(), &broker.Message{Exchange: "warren.dlx", RoutingKey: "billing.dlq", ID: "failed", Headers: map[string]any{
		broker.HeaderOriginalQueue: "billing", broker.HeaderDeadLetterQueue: "billing.dlq", broker.HeaderException: "declined",
	}}))
}

func TestRetireIntoAnotherQueue(t *testing.T) {
	onBoth(t, func(r rig) {
		r.withRetry(8 * time.Second)
		r.fill(100)
		r.deadLetter()
		result, err := r.retire("invoices")
		r.must(err)
		if len(result.Bindings) != 2 || len(result.Queues) != 2 || result.Queues[0].Messages < 100 || result.Queues[1].Messages != 1 {
			r.Errorf("got %+v", result)
		}
		r.gone("billing", "billing.dlq", "warren.delay.to.billing")
		if err := r.Publish(r.Context(), order(0)); !errors.Is(err, broker.ErrUnroutable) {
			r.Errorf("publishing: %v", err)
		}
		orders := 0
		for _, m := range rt.Take(r.T, r, "invoices", 101) {
			if m.ID == "retry" {
				r.isTheRetry(m)
			} else if want := order(orders); m.ID != want.ID || m.RoutingKey != want.RoutingKey {
				r.Fatalf("message %d is %+v", orders, m)
			} else {
				orders++
			}
		}
		r.must(deadletter.Queue{Broker: r.Broker, Name: "invoices.dlq"}.Browse(r.Context(), deadletter.Filter{}, func(l *deadletter.Letter) error {
			if l.Origin.Queue != "invoices" || l.Cause != "declined" {
				r.Errorf("got %+v", l)
			}
			return nil
		}))
	})
}

func TestRetireKeepsWhatHasNowhereToGo(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(3)
		r.deadLetter()
		consumer, err := r.Consume(r.Context(), "billing", 1, func(*broker.Delivery) {})
		r.must(err)
		_, err = r.retire("")
		r.refused(err, "stop its consumers")
		r.must(consumer.Close(r.Context()))
		rt.AwaitDepth(r.T, r, "billing", 3)
		if _, err := r.retire("nowhere"); !errors.Is(err, topology.ErrNotFound) {
			r.Errorf("into a missing queue: %v", err)
		}

		deleted := func(want ...bool) {
			r.Helper()
			result, err := r.retire("")
			r.must(err)
			var got []bool
			for _, q := range result.Queues {
				got = append(got, q.Deleted)
			}
			if !reflect.DeepEqual(got, want) {
				r.Fatalf("got %+v", result)
			}
		}
		deleted(false, false)
		if err := r.Publish(r.Context(), order(0)); !errors.Is(err, broker.ErrUnroutable) {
			r.Errorf("publishing: %v", err)
		}
		r.holds("billing", 3)
		deleted(true, false)
		rt.Take(r.T, r, "billing.dlq", 1)
		deleted(true)
		r.gone("billing", "billing.dlq")
	})
}

func TestAStrandedRetryIsSeenAndRescued(t *testing.T) {
	onBoth(t, func(r rig) {
		r.withRetry(5 * time.Second)
		for _, name := range []string{"warren.delay.to.billing", "billing", "billing.dlq"} {
			r.must(r.DeleteQueue(r.Context(), name))
		}
		rt.AwaitDepth(r.T, r, topology.Unclaimed, 1)
		summary, err := deadletter.Queue{Broker: r.Broker, Name: topology.Unclaimed}.Summarize(r.Context(), deadletter.Filter{})
		r.must(err)
		if len(summary.Groups) != 1 {
			r.Errorf("got %+v", summary)
		}
		rt.AwaitDepth(r.T, r, topology.Unclaimed, 1)
		_, err = r.retire("invoices")
		r.must(err)
		r.isTheRetry(rt.Take(r.T, r, "invoices", 1)[0])
		rt.AwaitDepth(r.T, r, topology.Unclaimed, 0)
	})
}

func TestARetryThatItsExitHoldsBackIsRescued(t *testing.T) {
	inMemory(t, func(r rig) {
		r.withRetry(time.Second)
		r.must(r.DeleteQueue(r.Context(), "billing"))
		time.Sleep(2 * time.Second)
		r.killAtEachStep(func(b broker.Broker) error {
			_, err := migrate.Retire(r.Context(), b, successor, "billing", migrate.RetireOptions{Into: "invoices"})
			return err
		})
		r.isTheRetry(rt.Take(r.T, r, "invoices", 1)[0])
		r.gone("billing", "billing.dlq", "warren.delay.to.billing")
	})
}
