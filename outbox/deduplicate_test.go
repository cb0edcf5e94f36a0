package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

func (b box) deliver(queue, id string, h warren.HandlerFunc) error {
	return b.Deduplicate()(h).Handle(b.t.Context(), &warren.Message{Queue: queue, ID: id})
}

// effect is a handler that adds a row to the outbox, in its transaction.
func (b box) effect(ctx context.Context, _ *warren.Message) error {
	return b.Publish(ctx, msg("effect", ""))
}

func (b box) expectEffects(want int) {
	b.t.Helper()
	if got := b.count("@outbox"); got != want {
		b.t.Fatalf("%d effects, want %d", got, want)
	}
}

func failWith(err error) warren.HandlerFunc {
	return func(context.Context, *warren.Message) error { return err }
}

func TestWhatCountsAsADuplicate(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{})
		different := []string{"a", "A", "a ", "á", "a\x00", "\xff", "\xfe", "sha256:a8100ae6aa1940d0b663bb31cd466142ebbdbd5187131b92d93818987832eb89",
			strings.Repeat("x", 255), strings.Repeat("x", 256)}
		for range 2 {
			for _, id := range different {
				must(t, b.deliver("q", id, b.effect))
				must(t, b.deliver("Q", id, b.effect))
			}
			b.expectEffects(2 * len(different))
		}
		must(t, b.deliver("q", "", b.effect))
		must(t, b.deliver("q", "", b.effect))
		b.expectEffects(2*len(different) + 2)
	})
}

func TestFailedHandlerLeavesNothing(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, failure := d.box(outbox.Config{}), errors.New("failed")
		for _, end := range []func() error{
			func() error { return failure },
			func() error { return warren.Discard(failure) },
			func() error { panic(failure) },
		} {
			h := middleware.Recover()(b.Deduplicate()(warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				must(t, b.effect(ctx, m))
				return end()
			})))
			if err := h.Handle(t.Context(), &warren.Message{Queue: "q", ID: "a"}); err == nil || !strings.Contains(err.Error(), "failed") {
				t.Errorf("got %v", err)
			}
		}
		if err := b.deliver("q", "a", func(ctx context.Context, _ *warren.Message) error { return b.Tx(ctx).Rollback() }); err == nil {
			t.Error("a transaction that did not commit was acknowledged")
		}
		b.expectEffects(0)
		must(t, b.deliver("q", "a", b.effect))
		b.expectEffects(1)
	})
}

// Copies arrive at once on several instances, and the first to run fails.
func TestCopiesAtOnce(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		instances := []box{d.box(outbox.Config{}), d.connect(d.dsn).box(outbox.Config{}), d.connect(d.dsn).box(outbox.Config{})}
		const messages = 20
		for i := range messages {
			var runs atomic.Int32
			var copies sync.WaitGroup
			for _, b := range instances {
				copies.Go(func() {
					for {
						err := b.deliver("q", fmt.Sprint(i), func(ctx context.Context, m *warren.Message) error {
							if err := b.effect(ctx, m); err != nil || runs.Add(1) > 1 {
								return err
							}
							return warren.Requeue(nil)
						})
						if warren.OutcomeOf(err).Action != warren.ActionRequeue {
							if err != nil {
								t.Error(err)
							}
							return
						}
					}
				})
			}
			if copies.Wait(); runs.Load() != 2 {
				t.Fatalf("the handler ran %d times, want one failure and one success", runs.Load())
			}
		}
		instances[0].expectEffects(messages)
	})
}

func TestOutageCountsNoAttempt(t *testing.T) {
	d := open(t, outbox.SQLite)
	b := d.box(outbox.Config{})
	must(t, d.Close())
	if err := b.deliver("q", "a", failWith(nil)); warren.OutcomeOf(err).Action != warren.ActionRequeue {
		t.Errorf("got %v", err)
	}
}

func TestOldRecordsAreDeleted(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{})
		must(t, b.deliver("q", "recent", b.effect))
		values := "('other', 'old0', '2001-01-01 00:00:00')" // its consumer may keep records longer
		for i := range 700 {
			values += fmt.Sprintf(", ('q', 'old%d', '2001-01-01 00:00:00')", i)
		}
		d.exec("INSERT INTO @inbox (queue, message_id, created_at) VALUES " + values)
		h := d.box(outbox.Config{}).Deduplicate()(failWith(nil)) // a new one tidies after its first message
		for i, want := range []int{203, 4} {
			must(t, h.Handle(t.Context(), &warren.Message{Queue: "q", ID: fmt.Sprint(i)}))
			if n := d.count("@inbox"); n != want {
				t.Errorf("%d records, want %d", n, want)
			}
		}
	})
}

func newRouter(t *testing.T) (*warren.Router, *memory.Broker) {
	mem := memory.New()
	t.Cleanup(func() { _ = mem.Close() })
	return warren.NewRouter(mem, topology.Config{Queues: map[string]topology.Queue{"q": {}}}, warren.Logger(rabbittest.Logger(t))), mem
}

func TestOnARouter(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{})
		r, mem := newRouter(t)
		r.Use(middleware.Standard(middleware.RetryPolicy{Initial: time.Millisecond, InPlace: true})...)
		r.Use(b.Deduplicate())
		r.HandleFunc("q", func(ctx context.Context, m *warren.Message) error {
			if err := b.effect(ctx, m); err != nil || m.Attempt > 1 {
				return err
			}
			return errors.New("not yet")
		}, warren.With(b.Deduplicate())) // twice does no harm
		rabbittest.Run(t, r)
		must(t, mem.Publish(t.Context(), msg("a", ""), msg("a", ""), msg("last", "")))
		eventually(t, "the last is handled", func() bool { return d.count("@inbox WHERE message_id = 'last'") == 1 })
		b.expectEffects(2)
	})
}

func TestPartsOfADeliveryAreNotDuplicates(t *testing.T) {
	b := open(t, outbox.SQLite).box(outbox.Config{})
	r, mem := newRouter(t)
	r.HandleFunc("q", b.effect, warren.With(b.Deduplicate()), warren.Unpack(func(m *warren.Message) ([]*warren.Message, error) {
		if m.ID == "last" {
			return nil, nil
		}
		return []*warren.Message{new(*m), new(*m), new(*m)}, nil
	}))
	rabbittest.Run(t, r)
	must(t, mem.Publish(t.Context(), msg("a", ""), msg("a", ""), msg("last", "")))
	eventually(t, "the last is handled", func() bool { return b.count("@inbox WHERE message_id = 'last'") == 1 })
	b.expectEffects(4)
}

func TestBatchRouteDoesNotStart(t *testing.T) {
	r, _ := newRouter(t)
	r.Use(open(t, outbox.SQLite).box(outbox.Config{}).Deduplicate())
	r.HandleBatch("q", warren.Batch{Size: 2, Wait: time.Second}, func(context.Context, []*warren.Message) error { return nil })
	if err := r.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "Deduplicate") {
		t.Errorf("got %v", err)
	}
}

// The first copy may yet fail, so one that tires of waiting for it is no duplicate.
func TestCopyThatStopsWaitingIsRequeued(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		impatient := map[outbox.Dialect]string{
			outbox.PostgreSQL: d.dsn + "&lock_timeout=50",
			outbox.MySQL:      d.dsn + "?innodb_lock_wait_timeout=1",
			outbox.SQLite:     strings.Replace(d.dsn, "60000", "50", 1),
		}
		first, second := d.box(outbox.Config{}), d.connect(impatient[d.dialect]).box(outbox.Config{})
		must(t, first.deliver("q", "a", func(context.Context, *warren.Message) error {
			if err := second.deliver("q", "a", failWith(nil)); warren.OutcomeOf(err).Action != warren.ActionRequeue {
				t.Errorf("got %v", err)
			}
			return nil
		}))
	})
}
