package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/outbox"
)

func TestLateCommitIsSentAndHoldsUpNothing(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		if d.dialect == outbox.SQLite {
			return // it has one writer at a time, so commits are in order
		}
		b, s := d.box(outbox.Config{KeepSent: time.Millisecond}), &sink{}
		late := b.write(t.Context(), msg("late", "k"))
		b.commit(msg("a", "k"), msg("b", ""), msg("c", "k"))
		b.relay(s)
		eventually(t, "the others are sent and deleted", func() bool { return d.count("@outbox") == 0 })
		must(t, late.Commit())
		b.await(outbox.Stats{})
		s.expect(t, "a", "b", "c", "late")
	})
}

// Writers, relays that come and go, delays, refusals and failures that are resent
// must leave every key in order, and send nothing twice.
func TestOrderWithSeveralRelays(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		const writers, perWriter = 3, 300
		config := outbox.Config{Lease: 5 * time.Second, MaxAttempts: 1, Logger: slog.New(slog.DiscardHandler)}
		b, faults := d.box(config), rand.New(rand.NewPCG(1, 1))
		s := &sink{judge: func(*broker.Message) error {
			return map[int]error{0: broker.ErrUnroutable, 1: broker.ErrInvalid, 2: broker.ErrInvalid, 3: broker.ErrRefused}[faults.IntN(200)]
		}}
		var writing sync.WaitGroup
		defer writing.Wait()
		for w := range writers {
			writing.Go(func() {
				r := rand.New(rand.NewPCG(2, uint64(w)))
				for n := 0; n < perWriter; {
					var msgs []*broker.Message
					for range min(1+r.IntN(40), perWriter-n) {
						m := msg(strconv.Itoa(n), fmt.Sprint(w, "/", max(r.IntN(20)-10, 0))) // one key has half
						if n++; r.IntN(50) == 0 {
							m.Delay, m.CorrelationID = time.Duration(r.IntN(200))*time.Millisecond, "delayed"
						}
						msgs = append(msgs, m)
					}
					b.commit(msgs...)
				}
			})
		}
		var stops []func()
		for range 3 {
			stops = append(stops, d.connect(d.dsn).box(config).relay(s))
		}
		restarts := 0
		eventually(t, "all are sent", func() bool {
			for _, f := range b.failures() {
				_, err := b.Resend(t.Context(), f.Row)
				must(t, err)
			}
			sent := len(s.messages())
			if sent > 150*(restarts+1) {
				stops[restarts%3]()
				stops[restarts%3] = b.relay(s)
				restarts++
			}
			return sent >= writers*perWriter
		})
		b.await(outbox.Stats{})
		if n := len(s.messages()); n != writers*perWriter {
			t.Errorf("%d messages were sent, want %d", n, writers*perWriter)
		}
		last := map[string]int{}
		for _, m := range s.messages() {
			if m.CorrelationID == "delayed" {
				continue // it takes its place when it is due
			}
			n, _ := strconv.Atoi(m.ID)
			if before, seen := last[m.Type]; seen && n <= before {
				t.Fatalf("in key %s, %d came after %d", m.Type, n, before)
			}
			last[m.Type] = n
		}
	})
}

func TestFailureHoldsUpOnlyItsKey(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{MaxAttempts: 2}), new(sink).reject(broker.ErrUnroutable, "bad", "unkeyed")
		behind := numbered("behind", "k", 600) // more than a round takes
		b.commit(msg("before", "k"), msg("bad", "k"), msg("unkeyed", ""))
		b.commit(behind...)
		b.commit(msg("other", "K"), msg("padded", "k "), msg("free", ""))
		b.relay(s)
		b.await(outbox.Stats{Failed: 2, Held: 600})
		s.expect(t, "before", "other", "padded", "free")

		f := b.failures()[0]
		if time.Since(f.Created).Abs() > 5*time.Minute || f.Failed.Sub(f.Created) < time.Second {
			t.Errorf("created at %v, failed at %v", f.Created, f.Failed)
		}
		want := outbox.Failure{
			Row: f.Row, MessageID: "bad", RoutingKey: "q", OrderingKey: "k", Attempts: 2,
			Reason: broker.ErrUnroutable.Error(), Created: f.Created, Failed: f.Failed,
		}
		if f != want {
			t.Errorf("got %+v, want %+v", f, want)
		}

		s.reject(nil)
		if n, err := b.Resend(t.Context(), f.Row, f.Row-1, f.Row+2, -1); n != 1 || err != nil {
			t.Fatalf("resent %d, %v; want only the failed row", n, err)
		}
		b.await(outbox.Stats{Failed: 1})
		s.expect(t, append([]string{"before", "other", "padded", "free", "bad"}, ids(behind)...)...)
	})
}

func TestRemovingAFailureFreesItsKey(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), new(sink).reject(broker.ErrInvalid, "bad", "worse")
		b.commit(msg("bad", "k"), msg("a", "k"), msg("worse", "k"), msg("b", "k"))
		stop := b.relay(s)
		b.await(outbox.Stats{Failed: 1, Held: 3})
		row := b.failures()[0].Row
		if n, err := b.Discard(t.Context(), row, row+1); n != 1 || err != nil {
			t.Fatalf("discarded %d, %v; want only the failed row", n, err)
		}
		b.await(outbox.Stats{Failed: 1, Held: 1})

		stop()
		d.exec("DELETE FROM @outbox WHERE status = 'failed'")
		b.relay(s)
		b.await(outbox.Stats{})
		s.expect(t, "a", "b")
	})
}

func TestManyFailuresCanBeCorrectedAndResent(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{MaxAttempts: 1})
		b.commit(numbered("m", "", 501)...)
		d.exec("UPDATE @outbox SET properties = 'garbage' WHERE message_id = 'm7'")
		b.relay(&sink{judge: func(m *broker.Message) error {
			if m.RoutingKey == "q" {
				return fmt.Errorf("%w: \x00\xff%s", broker.ErrUnroutable, strings.Repeat("é", 2000))
			}
			return nil
		}})
		b.await(outbox.Stats{Failed: 501})
		d.exec("UPDATE @outbox SET routing_key = 'right'")
		var rows []int64
		for _, f := range b.failures() {
			rows = append(rows, f.Row)
		}
		if n, err := b.Resend(t.Context(), rows...); n != 501 || err != nil {
			t.Fatalf("resent %d, %v", n, err)
		}
		b.await(outbox.Stats{Failed: 1})
		if f := b.failures()[0]; f.MessageID != "m7" || !strings.Contains(f.Reason, "properties") {
			t.Errorf("got %+v", f)
		}
	})
}

func TestLongLineTakesTurnsWithOtherKeys(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), &sink{}
		line := numbered("hot", "k", 1100)
		b.commit(append(line, msg("other", "l"))...)
		b.relay(s)
		b.await(outbox.Stats{})
		got := ids(s.messages())
		if at := slices.Index(got, "other"); at > 200 || !slices.Equal(slices.Delete(got, at, at+1), ids(line)) {
			t.Errorf("the other key waited for %d messages, or the line is out of order", at)
		}
	})
}

func TestRefusalIsWaitedOut(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{MaxAttempts: 1}), new(sink).reject(broker.ErrRefused, "a")
		b.commit(msg("a", "k"), msg("b", "k"))
		b.relay(s)
		eventually(t, "it is tried again", func() bool { return d.count("@outbox WHERE attempts > 1 AND last_error LIKE 'refused%'") == 1 })
		if stats, err := b.Outbox.Stats(t.Context()); err != nil || stats.Pending != 1 || stats.Age < time.Second {
			t.Errorf("got %+v, %v", stats, err)
		}
		s.reject(nil)
		b.await(outbox.Stats{})
		s.expect(t, "a", "b")
	})
}

// stalled is a broker that does not answer until it is let go.
func stalled(p broker.Publisher) (_ broker.Publisher, entered, letGo chan struct{}) {
	entered, letGo = make(chan struct{}, 100), make(chan struct{})
	return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
		entered <- struct{}{}
		select {
		case <-letGo:
			return p.Publish(ctx, msgs...)
		case <-ctx.Done():
			return ctx.Err()
		}
	}), entered, letGo
}

func TestRelayCutOffFromTheDatabaseIsReplaced(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		config, cutOff := outbox.Config{Lease: 2 * time.Second}, d.connect(d.dsn)
		b, s := d.box(config), &sink{}
		b.commit(msg("a", "k"), msg("b", "k"))
		slow, entered, letGo := stalled(s)
		stop := cutOff.box(config).relay(slow)
		rabbittest.Receive(t, entered)
		b.relay(s)
		must(t, cutOff.Close())
		b.await(outbox.Stats{})
		close(letGo) // too late: it has given up
		stop()
		s.expect(t, "a", "b")
	})
}

func TestBrokerOutageFailsNothingAndAnotherRelayTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := open(t, outbox.SQLite).box(outbox.Config{MaxAttempts: 1}), &sink{}
		b.commit(msg("a", "k"), msg("b", "k"))
		down, entered, _ := stalled(s)
		b.relay(down)
		for range 5 {
			rabbittest.Receive(t, entered)
		}
		b.await(outbox.Stats{Pending: 2})
		b.relay(s)
		time.Sleep(32 * time.Second)
		s.expect(t, "a", "b")
	})
}

func TestStoppingFinishesWhatIsUnderWay(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{Lease: time.Hour}), &sink{}
		b.commit(msg("a", "k"), msg("b", "k"))
		ctx, cancel := context.WithCancel(t.Context())
		must(t, b.Relay(ctx, broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			cancel()
			return errors.Join(ctx.Err(), s.Publish(ctx, msgs...))
		})))
		s.expect(t, "a")
		b.relay(s) // and need not wait for the lease
		b.await(outbox.Stats{})
		s.expect(t, "a", "b")
	})
}

func TestDatabaseFaultAfterTheConfirmSendsNothingTwice(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		var log faultLog
		b, s := d.box(outbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), &sink{}
		b.commit(msg("a", ""))
		slow, entered, letGo := stalled(s)
		b.relay(slow)
		rabbittest.Receive(t, entered)
		d.exec("ALTER TABLE @outbox RENAME TO @away")
		close(letGo)
		eventually(t, "the fault is logged", log.seen.Load)
		d.exec("ALTER TABLE @away RENAME TO @outbox")
		b.await(outbox.Stats{})
		s.expect(t, "a")
	})
}

type faultLog struct{ seen atomic.Bool }

func (l *faultLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "waiting out a fault") {
		l.seen.Store(true)
	}
	return len(line), nil
}

func TestRelayEndsWithItsBroker(t *testing.T) {
	b := open(t, outbox.SQLite).box(outbox.Config{})
	b.commit(msg("a", ""))
	if err := b.Relay(t.Context(), new(sink).reject(broker.ErrClosed, "a")); !errors.Is(err, broker.ErrClosed) {
		t.Errorf("got %v", err)
	}
	b.await(outbox.Stats{Pending: 1})
}

func TestOnlyOldSentRowsAreDeleted(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b, s := d.box(outbox.Config{}), new(sink).reject(broker.ErrInvalid, "bad")
		b.commit(append(numbered("old", "", 600), msg("recent", ""), msg("bad", "k"), msg("held", "k"))...)
		stop := b.relay(s)
		b.await(outbox.Stats{Failed: 1, Held: 1})
		stop()
		d.exec("UPDATE @outbox SET attempt_at = '2001-01-01 00:00:00' WHERE message_id <> 'recent'")
		b.relay(s)
		eventually(t, "the old rows are gone", func() bool { return d.count("@outbox WHERE message_id LIKE 'old%'") == 0 })
		if n := d.count("@outbox"); n != 3 {
			t.Errorf("%d rows are left, want 3", n)
		}
	})
}

func TestMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	b := open(t, outbox.SQLite).box(outbox.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	b.commit(append(numbered("m", "", 3), &broker.Message{Delay: time.Hour})...)
	b.exec("UPDATE @outbox SET due_at = datetime('now', '-1 hour') WHERE message_id = 'm1'")
	slow, entered, letGo := stalled(&sink{})
	defer close(letGo)
	b.relay(slow)
	rabbittest.Receive(t, entered)

	var data metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &data))
	got := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch gauge := m.Data.(type) {
		case metricdata.Gauge[int64]:
			for _, p := range gauge.DataPoints {
				status, _ := p.Attributes.Value("warren.outbox.status")
				got[m.Name+" "+status.AsString()] = p.Value
			}
		case metricdata.Gauge[float64]:
			got[m.Name] = int64(gauge.DataPoints[0].Value / 3600)
		}
	}
	const want = "map[warren.outbox.age:1 warren.outbox.backlog delayed:1 warren.outbox.backlog failed:0 warren.outbox.backlog held:0 warren.outbox.backlog pending:3]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}
