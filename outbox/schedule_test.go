package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func scheduled(id, key string, delay time.Duration) *broker.Message {
	m := msg(id, key)
	m.Delay = delay
	return m
}

func (b box) expectCancel(ctx context.Context, id string, want bool) {
	b.t.Helper()
	if got, err := b.Cancel(ctx, id); got != want || err != nil {
		b.t.Fatalf("Cancel(%q) = %v, %v; want %v", id, got, err, want)
	}
}

func TestCancel(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s, ctx := d.box(outbox.Config{}), &sink{}, t.Context()
		b.commit(msg("a", "k"), scheduled("a", "k", time.Hour), scheduled("a ", "", time.Hour), scheduled("soon", "k", time.Millisecond))

		undo := errors.New("undo")
		if err := b.Transact(ctx, func(ctx context.Context) error {
			b.expectCancel(ctx, "a", true)
			must(t, b.Publish(ctx, scheduled("own", "", time.Hour)))
			b.expectCancel(ctx, "own", true)
			return undo
		}); !errors.Is(err, undo) {
			t.Fatal(err)
		}
		b.expectCancel(ctx, "a", true)
		b.expectCancel(ctx, "a", false)
		b.expectCancel(ctx, "unknown", false)
		if _, err := b.Cancel(ctx, ""); err == nil {
			t.Error("an empty id was accepted")
		}

		b.relay(s)
		eventually(t, "two are sent", func() bool { return len(s.messages()) == 2 })
		b.await(outbox.Stats{Delayed: 1})
		b.expectCancel(ctx, "soon", false)
		s.expect(t, "a", "soon") // the event with no delay that shares the id is not cancelled
	})
}

func TestOpenCancelHoldsBackOnlyItsMessage(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		if d.dialect == outbox.SQLite {
			return // it has one writer at a time
		}
		b, s := d.box(outbox.Config{}), &sink{}
		b.commit(scheduled("cancelled", "k", time.Microsecond), scheduled("kept", "k", time.Microsecond))
		commit, rollback := b.write(t.Context()), b.write(t.Context())
		b.expectCancel(b.WithTx(t.Context(), commit), "cancelled", true)
		b.expectCancel(b.WithTx(t.Context(), rollback), "kept", true)
		b.commit(scheduled("other", "k", time.Microsecond))
		b.relay(s)
		eventually(t, "the other is sent", func() bool { return len(s.messages()) > 0 })
		must(t, commit.Commit())
		must(t, rollback.Rollback())
		b.await(outbox.Stats{})
		s.expect(t, "other", "kept")
	})
}

// Each message is cancelled at about the time that it is due.
func TestCancelledOrSentButNeverBoth(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s, r := d.box(outbox.Config{}), &sink{}, rand.New(rand.NewPCG(3, 3))
		b.relay(s)
		var late []string
		for i := range 60 {
			id := fmt.Sprint(i)
			b.commit(scheduled(id, "k", time.Millisecond))
			time.Sleep(time.Duration(r.IntN(12_000)) * time.Microsecond)
			must(t, b.Transact(t.Context(), func(ctx context.Context) error {
				inTime, err := b.Cancel(ctx, id)
				if !inTime {
					late = append(late, id)
				}
				return err
			}))
		}
		b.await(outbox.Stats{})
		s.expect(t, late...)
	})
}

func TestScheduledMessageJoinsItsKeyWhenDue(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), new(sink).reject(broker.ErrInvalid, "stuck")
		b.commit(scheduled("never", "k", time.Hour), scheduled("second", "k", 2*time.Millisecond), scheduled("first", "k", time.Microsecond), msg("stuck", "k"))
		b.relay(s)
		b.await(outbox.Stats{Failed: 1, Held: 2, Delayed: 1})
		b.commit(msg("after", "k"))
		s.reject(nil)
		_, err := b.Resend(t.Context(), b.failures()[0].Row)
		must(t, err)
		b.await(outbox.Stats{Delayed: 1})
		s.expect(t, "stuck", "first", "second", "after")
	})
}

// The first release kept a scheduled row in its key's order, and held the later rows.
func TestRowsThatTheFirstReleaseScheduled(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), &sink{}
		b.commit(scheduled("timeout", "k", time.Hour), msg("held", "k"), scheduled("due and held", "k", time.Microsecond))
		d.exec("UPDATE @outbox SET ordering_key = 'k', scheduled_key = NULL")
		d.exec("UPDATE @outbox SET status = 'held' WHERE message_id <> 'timeout'")
		b.relay(s)
		b.await(outbox.Stats{Delayed: 1})
		s.expect(t, "held", "due and held")
		b.expectCancel(t.Context(), "timeout", true)
	})
}

// A process in which an order that is not paid within a month times out.
func TestTimeoutOnTheFakeClock(t *testing.T) {
	const month = 30 * 24 * time.Hour
	eachOnFakeClock(t, func(t *testing.T, b box) {
		mq := warrentest.New(t)
		timedOut := make(chan string, 10)
		r := warren.NewRouter(mq, topology.Config{Queues: map[string]topology.Queue{"q": {}}})
		r.Use(b.Deduplicate())
		r.HandleFunc("q", func(ctx context.Context, m *warren.Message) (err error) {
			switch m.Type {
			case "placed":
				err = b.Publish(ctx, scheduled(m.ID, "timeout", month))
			case "paid":
				_, err = b.Cancel(ctx, m.ID)
			case "timeout":
				timedOut <- m.ID
			}
			return err
		})
		r.Go(func(ctx context.Context) error { return b.Relay(ctx, mq) })
		mq.Start(r)

		mq.FailNextPublish(broker.ErrOutcomeUnknown)
		b.commit(msg("unpaid", "placed"), msg("paid", "placed"))
		mq.Wait()
		time.Sleep(month - time.Minute)
		if mq.Send(msg("paid", "paid")); len(timedOut) > 0 {
			t.Fatalf("%q timed out early", <-timedOut)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if n := len(timedOut); n != 1 || <-timedOut != "unpaid" {
			t.Errorf("%d orders timed out, want the unpaid one alone", n)
		}
	})
}

func TestWaitCoversTheRelayInRealTime(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, mq := d.box(outbox.Config{}), warrentest.New(t)
		must(t, topology.Declare(t.Context(), mq, topology.Config{Queues: map[string]topology.Queue{"q": {}}}))
		b.commit(msg("first", ""))
		b.relay(mq)
		b.await(outbox.Stats{})
		b.commit(append(numbered("m", "k", 600), msg("other", "l"), scheduled("later", "k", time.Hour))...)
		if mq.Wait(); len(mq.Published()) != 602 {
			t.Errorf("Wait returned after %d of 602 messages", len(mq.Published()))
		}
	})
}
