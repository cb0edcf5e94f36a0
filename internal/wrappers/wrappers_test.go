// Package wrappers_test checks that nothing which deletes a message once it is
// confirmed can be misled by publishing middleware, or by a wrapped broker.
package wrappers_test

import (
	"context"
	"database/sql"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

const total = 20

// oneByOne publishes in a loop, and so returns an error that names index 0.
func oneByOne(next broker.Publisher) broker.Publisher {
	return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
		for _, m := range msgs {
			if err := next.Publish(ctx, m); err != nil {
				return err
			}
		}
		return nil
	})
}

type wrappedBroker struct {
	broker.Broker
	publisher broker.Publisher
}

func (w wrappedBroker) Publish(ctx context.Context, msgs ...*broker.Message) error {
	return w.publisher.Publish(ctx, msgs...)
}

// bothWays runs test on a broker that has oneByOne as middleware, and on one that it wraps.
func bothWays(t *testing.T, test func(t *testing.T, dial func(...broker.Option) broker.Broker)) {
	t.Parallel()
	t.Run("middleware", func(t *testing.T) {
		test(t, func(opts ...broker.Option) broker.Broker {
			return rt.Dial(t, rt.URL(t), append([]broker.Option{broker.Use(oneByOne)}, opts...)...)
		})
	})
	t.Run("wrapper", func(t *testing.T) {
		test(t, func(opts ...broker.Option) broker.Broker {
			conn := rt.Dial(t, rt.URL(t), opts...)
			return wrappedBroker{conn, oneByOne(conn)}
		})
	})
}

func declare(t *testing.T, b broker.Broker, q topology.Queue) (string, topology.Config) {
	name := rt.Name(t)
	q.Delays = new(false)
	c := topology.Config{Queues: map[string]topology.Queue{name: q}}
	rt.Must(t, topology.Declare(t.Context(), b, c))
	return name, c
}

func numbered(queue string, headers map[string]any) (msgs []*broker.Message) {
	for i := range total {
		msgs = append(msgs, &broker.Message{RoutingKey: queue, ID: strconv.Itoa(i), Headers: headers})
	}
	return msgs
}

func TestAReplayIntoAFullQueueKeepsTheRest(t *testing.T) {
	bothWays(t, func(t *testing.T, dial func(...broker.Option) broker.Broker) {
		b := dial()
		queue, _ := declare(t, b, topology.Queue{Type: topology.Classic, MaxLength: 3})
		rt.Must(t, b.Publish(t.Context(), numbered(queue+".dlq", map[string]any{broker.HeaderOriginalQueue: queue})...))
		report, err := deadletter.Queue{Broker: b, Name: queue + ".dlq"}.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{})
		if report.Replayed != 3 {
			t.Fatalf("%+v, %v", report, err)
		}
		rt.AwaitDepth(t, b, queue, 3)
		rt.AwaitDepth(t, b, queue+".dlq", total-3)
	})
}

func TestTheRelaySendsWhatIsBehindAMessageThatFails(t *testing.T) {
	bothWays(t, func(t *testing.T, dial func(...broker.Option) broker.Broker) {
		b := dial()
		queue, _ := declare(t, b, topology.Queue{})
		db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_txlock=immediate")
		rt.Must(t, err)
		defer db.Close()
		box, err := outbox.New(db, outbox.SQLite, outbox.Config{MaxAttempts: 1, Logger: rt.Logger(t)})
		rt.Must(t, err)
		rt.Must(t, box.Migrate(t.Context()))
		msgs := numbered(queue, nil)
		msgs[5].RoutingKey = "no.such.queue"
		tx, err := db.BeginTx(t.Context(), nil)
		rt.Must(t, err)
		rt.Must(t, box.Publish(box.WithTx(t.Context(), tx), msgs...))
		rt.Must(t, tx.Commit())

		ctx, cancel := context.WithCancel(t.Context())
		var relaying sync.WaitGroup
		defer relaying.Wait()
		defer cancel()
		relaying.Go(func() {
			if err := box.Relay(ctx, b); err != nil {
				t.Error(err)
			}
		})
		rt.Eventually(t, "only the failed message is left", func() bool {
			stats, err := box.Stats(t.Context())
			return err == nil && stats.Pending == 0 && stats.Failed == 1
		})
		for f, err := range box.Failures(t.Context()) {
			if err != nil || f.MessageID != "5" {
				t.Fatalf("%+v, %v", f, err)
			}
		}
		rt.AwaitDepth(t, b, queue, total-1)
	})
}

// A router replaces messages that are near their delivery limit with copies.
func TestTheRouterKeepsADeliveryWhoseCopyWasNotSent(t *testing.T) {
	bothWays(t, func(t *testing.T, dial func(...broker.Option) broker.Broker) {
		var copies atomic.Int64
		b := dial(broker.Use(func(next broker.Publisher) broker.Publisher {
			return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
				if msgs[0].Headers[broker.HeaderOriginalQueue] != nil && copies.Add(1) == 3 {
					return next.Publish(ctx, &broker.Message{RoutingKey: "no.such.queue"})
				}
				return next.Publish(ctx, msgs...)
			})
		}))
		queue, config := declare(t, b, topology.Queue{DeliveryLimit: 8})
		rt.Must(t, b.Publish(t.Context(), numbered(queue, nil)...))
		for range 6 {
			rt.AwaitDepth(t, b, queue, total)
			var held atomic.Int64
			consumer, err := b.Consume(t.Context(), queue, total, func(*broker.Delivery) { held.Add(1) })
			rt.Must(t, err)
			rt.Eventually(t, "all are delivered", func() bool { return held.Load() == total })
			rt.Must(t, consumer.Close(t.Context()))
		}

		var mu sync.Mutex
		handled := map[string]bool{}
		r := warren.NewRouter(b, config, warren.Logger(rt.Logger(t)))
		r.HandleFunc(queue, func(_ context.Context, m *warren.Message) error {
			mu.Lock()
			defer mu.Unlock()
			handled[m.ID] = true
			return nil
		}, warren.Prefetch(total))
		rt.Run(t, r)
		rt.Eventually(t, "every message is handled", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(handled) == total
		})
		if copies.Load() < 3 {
			t.Errorf("only %d copies were made of %v, so none failed", copies.Load(), slices.Sorted(maps.Keys(handled)))
		}
	})
}
