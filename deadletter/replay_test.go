package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

const (
	traceID     = "0af7651916cd43dd8448eb211c80319c"
	traceparent = "00-" + traceID + "-b7ad6b7169203331-01"
)

func (x *fixture) replay(f deadletter.Filter, want int) deadletter.Report {
	x.t.Helper()
	report, err := x.Replay(x.t.Context(), f, deadletter.ReplayOptions{})
	if err != nil || report.Replayed != want {
		x.t.Fatalf("got %+v, %v; want %d replayed", report, err, want)
	}
	return report
}

// A message waits in the delay queues for a retry, and then fails for good.
func TestReplayReachesOnlyItsHandler(t *testing.T) {
	for cause, reject := range map[string]bool{"charging: declined": false, "rejected": true} {
		t.Run(cause, func(t *testing.T) {
			b := rabbittest.Dial(t, rabbittest.URL(t), broker.Use(middleware.Outgoing()...))
			name, bystander := rabbittest.Name(t), rabbittest.Name(t)
			r := warren.NewRouter(b, topology.Config{
				Exchanges: map[string]topology.Exchange{name: {}},
				Queues:    map[string]topology.Queue{name: {}, bystander: {}},
				Bindings: map[string]topology.Binding{
					"a": {Exchange: name, Queue: name, RoutingKey: "#"}, "b": {Exchange: name, Queue: bystander, RoutingKey: "#"},
				},
			}, warren.Logger(rabbittest.Logger(t)))
			r.Use(middleware.Standard(middleware.Config{RejectFailures: reject, Retry: middleware.RetryPolicy{MaxAttempts: 2, Initial: time.Millisecond}})...)
			var fixed atomic.Bool
			handled := make(chan *warren.Message, 1)
			r.HandleFunc(name, func(_ context.Context, m *warren.Message) error {
				if !fixed.Load() {
					return fmt.Errorf("charging: %w", errors.New("declined"))
				}
				handled <- m
				return nil
			})
			rabbittest.Run(t, r)
			x := &fixture{t: t, Queue: deadletter.Queue{Broker: b, Name: name + ".dlq"}}
			x.add(&broker.Message{Exchange: name, RoutingKey: "order.new", ID: "1", Headers: map[string]any{"traceparent": traceparent}})
			rabbittest.AwaitDepth(t, b, x.Name, 1)

			l := x.letters(deadletter.Filter{})[0]
			if l.Origin != (deadletter.Origin{Queue: name, Exchange: name, RoutingKey: "order.new"}) || !strings.HasPrefix(l.Cause, cause) ||
				l.Attempts != 2 || l.TraceID() != traceID || time.Since(l.FailedAt).Abs() > rabbittest.Patience {
				t.Errorf("got %+v", l)
			}
			fixed.Store(true)
			x.replay(deadletter.Filter{}, 1)
			m := rabbittest.Receive(t, handled)
			if m.Exchange != name || m.RoutingKey != "order.new" || m.Attempt != 1 || m.ID != "1" || m.CorrelationID != l.CorrelationID ||
				!strings.Contains(m.Headers["traceparent"].(string), traceID) {
				t.Errorf("got %+v", m)
			}
			for header := range m.Headers {
				if strings.HasPrefix(header, "x-") {
					t.Errorf("the handler saw %s", header)
				}
			}
			rabbittest.AwaitDepth(t, b, bystander, 1)
			x.holds(nil)
		})
	}
}

func TestReplaysWhatTheBrokerDeadLettered(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.add(&broker.Message{RoutingKey: x.work, ID: "0", TTL: time.Millisecond})
	rabbittest.AwaitDepth(t, x.Broker, x.Name, 1)
	x.add(&broker.Message{RoutingKey: x.work, ID: "1"})
	browser, err := x.Broker.Browse(t.Context(), x.work)
	must(t, err)
	rabbittest.Eventually(t, "it passes the delivery limit", func() bool {
		if d, _ := browser.Next(t.Context()); d != nil {
			browser.Settle(d.Tag, broker.Requeue)
		}
		state, _ := x.Broker.InspectQueue(t.Context(), x.Name)
		return state.Messages == 2
	})
	must(t, browser.Close(t.Context()))
	sameIDs(t, x.ids(deadletter.Filter{Cause: "expired"}), []int{0})
	sameIDs(t, x.ids(deadletter.Filter{Cause: "delivery_limit"}), []int{1})
	x.replay(deadletter.Filter{}, 2)
	x.received([]int{0, 1})
}

func TestReadsSpringLetters(t *testing.T) {
	x := inMemory(t)
	death := func(queue string, hour int) []any {
		return []any{map[string]any{"queue": queue, "reason": "expired", "time": time.Date(2026, 1, 5, hour, 0, 0, 0, time.UTC)}}
	}
	for i, c := range []struct {
		extra         map[string]any
		origin, cause string
	}{
		{nil, x.work, "IllegalStateException: no stock"},
		{map[string]any{"x-death": death("waiting", 8)}, x.work, "IllegalStateException"}, // it waited before it failed
		{map[string]any{"x-death": death(x.work, 10)}, x.work, "expired"},                 // it was requeued, and then expired
		{map[string]any{"x-death": death("next", 8), "x-dead-letter-queue": "other.dlq"}, "next", "expired"},
		{map[string]any{"x-death": "nonsense", "x-original-queue": 7, "x-recover-time": true}, "", "IllegalStateException"},
	} {
		m := &broker.Message{RoutingKey: x.Name, ID: fmt.Sprint(i), Transient: true, Headers: map[string]any{
			"x-exception-message":            "ListenerExecutionFailedException: Listener threw exception",
			"x-exception-root-cause-message": "IllegalStateException: no stock",
			"x-original-queue":               x.work, "x-dead-letter-queue": x.Name, "x-recover-time": "Mon Jan 05 10:00:00 CET 2026",
		}}
		maps.Copy(m.Headers, c.extra)
		x.add(m)
		if l := x.letters(deadletter.Filter{})[i]; l.Origin.Queue != c.origin || !strings.HasPrefix(l.Cause, c.cause) {
			t.Errorf("case %d: got %+v and %q", i, l.Origin, l.Cause)
		}
	}
	x.replay(deadletter.Filter{Limit: 1}, 1)
	if m := rabbittest.Take(t, x.Broker, x.work, 1)[0]; m.Transient {
		t.Error("the copy is transient")
	}
}

func TestWhatCannotBeSentStays(t *testing.T) {
	x, full := newFixture(t, topology.Queue{}), rabbittest.Name(t)
	must(t, x.Broker.DeclareQueue(t.Context(), topology.QueueSpec{Name: full, Durable: true, Arguments: topology.Arguments{
		"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish",
	}}))
	for i, origin := range []string{"", x.work, rabbittest.Name(t), full, x.work} {
		m := x.letter(i, "timeout")
		m.Headers[broker.HeaderOriginalQueue] = origin
		x.add(m)
	}
	if report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{DryRun: true}); err != nil || report.Replayed != 3 || len(report.Stayed) != 2 {
		t.Errorf("dry run: got %+v, %v", report, err)
	}
	x.holds(span(0, 5))
	x.received(nil)
	stayed := fmt.Sprint(x.replay(deadletter.Filter{}, 2).Stayed)
	for _, want := range []string{"which queue it came from:1", "no longer exists:1", "full or failing:1"} {
		if !strings.Contains(stayed, want) {
			t.Errorf("got %s, want %q", stayed, want)
		}
	}
	x.holds([]int{0, 2, 3})
	x.received([]int{1, 4})
}

func TestReplayEndsThoughAllFailAgain(t *testing.T) {
	x := newFixture(t, topology.Queue{MaxPriority: 9})
	r := warren.NewRouter(x.Broker, x.config, warren.Logger(rabbittest.Logger(t)))
	var calls [40]atomic.Int32
	r.HandleFunc(x.work, func(_ context.Context, m *warren.Message) error {
		calls[m.Body[0]].Add(1)
		return errors.New("still broken")
	})
	rabbittest.Run(t, r)
	for i := range calls {
		m := x.letter(i, "timeout")
		m.Body, m.Priority = []byte{byte(i)}, uint8(i%2*9) // these overtake the others when they come back
		x.add(m)
	}
	if report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{Rate: 100}); err != nil || report.Replayed != len(calls) {
		t.Fatalf("got %+v, %v", report, err)
	}
	rabbittest.AwaitDepth(t, x.Broker, x.Name, len(calls))
	for i := range calls {
		if n := calls[i].Load(); n != 1 {
			t.Errorf("letter %d was replayed %d times", i, n)
		}
	}
}

func TestSlowReplayGivesBackInBetween(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	lost := x.letter(-1, "timeout")
	delete(lost.Headers, broker.HeaderOriginalQueue)
	x.add(lost)
	x.fill(90)
	began := time.Now()
	report, err := x.ReplayHolding(t.Context(), deadletter.Filter{Cause: "timeout", Limit: 41}, deadletter.ReplayOptions{Rate: 40}, 100*time.Millisecond)
	if err != nil || report.Replayed != 40 || fmt.Sprint(report.Stayed) != "map[its headers do not say which queue it came from:1]" {
		t.Fatalf("got %+v, %v", report, err)
	}
	if took := time.Since(began); took < 900*time.Millisecond {
		t.Errorf("40 letters at 40 a second took %v", took)
	}
	x.received(span(0, 60, timedOut))
	x.holds(append(append([]int{-1}, span(0, 60, declined)...), span(60, 90)...))
}

func TestInterruptedReplayDuplicatesNone(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.fill(5000)
	x.holds(span(0, 5000))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	q := x.Queue
	q.Progress = func(done, _ int) {
		if done > 500 {
			cancel()
		}
	}
	report, err := q.Replay(ctx, deadletter.Filter{}, deadletter.ReplayOptions{})
	if !errors.Is(err, context.Canceled) || report.Replayed == 5000 {
		t.Fatalf("got %+v, %v", report, err)
	}
	x.received(span(0, report.Replayed))
	x.holds(span(report.Replayed, 5000))
}

func TestKilledReplayLosesNone(t *testing.T) {
	const n, variable = 6000, "WARREN_TEST_REPLAY"
	if name := os.Getenv(variable); name != "" {
		q := deadletter.Queue{Broker: rabbittest.Dial(t, rabbittest.URL(t)), Name: name}
		_, err := q.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{Rate: 1000})
		must(t, err)
		return
	}
	x := newFixture(t, topology.Queue{})
	x.fill(n)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+x.Name)
	must(t, child.Start())
	rabbittest.Eventually(t, "the replay is under way", func() bool {
		state, _ := x.Broker.InspectQueue(t.Context(), x.work)
		return state.Messages > 500
	})
	must(t, child.Process.Kill())
	if child.Wait() == nil {
		t.Fatal("the replay ended before it was killed")
	}
	x.finishReplay(n)
}

func TestLostConnectionLosesNone(t *testing.T) {
	const n = 3000
	v := rabbittest.NewVHost(t)
	x := fixtureOn(t, rabbittest.Dial(t, v.URL), "work", topology.Queue{})
	x.fill(n)
	user, url := v.User(".*", ".*", ".*")
	cut := sync.OnceFunc(func() { v.Do(http.MethodDelete, "connections/username/"+user, nil) })
	q := deadletter.Queue{Broker: rabbittest.Dial(t, url), Name: x.Name, Progress: func(done, _ int) {
		if done > 100 {
			cut()
		}
	}}
	if report, err := q.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{Rate: 300}); err == nil || report.Replayed == 0 {
		t.Fatalf("got %+v, %v; want a part replayed, and an error", report, err)
	}
	x.finishReplay(n)
}

// finishReplay replays what a broken replay of n letters left, and checks that all arrive.
func (x *fixture) finishReplay(n int) {
	t := x.t
	rabbittest.Eventually(t, "the broker takes the letters back", func() bool {
		dead, _ := x.Broker.InspectQueue(t.Context(), x.Name)
		sent, _ := x.Broker.InspectQueue(t.Context(), x.work)
		return dead.Messages+sent.Messages >= n
	})
	_, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{}) // the lock died too
	must(t, err)
	x.holds(nil)
	x.Name, x.AcceptRisk = x.work, true
	ids, seen := x.ids(deadletter.Filter{}), map[int]bool{}
	for _, id := range ids {
		seen[id] = true
	}
	if len(seen) != n || len(ids) > n+1000 {
		t.Errorf("%d of %d letters arrived, in %d messages", len(seen), n, len(ids))
	}
}
