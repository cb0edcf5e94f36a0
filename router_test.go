package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// service is a router on RabbitMQ with one queue, "q", bound to a fanout
// exchange of the same name.
type service struct {
	*warren.Router
	t    *testing.T
	b    *broker.Conn
	name string
}

func newService(t *testing.T, q topology.Queue, opts ...warren.Option) *service {
	s := &service{t: t, name: rt.Name(t), b: rt.Dial(t, rt.URL(t))}
	q.Name = s.name
	c := topology.Config{
		Exchanges: map[string]topology.Exchange{"x": {Name: s.name, Type: topology.Fanout}},
		Queues:    map[string]topology.Queue{"q": q},
		Bindings:  map[string]topology.Binding{"b": {Exchange: "x", Queue: "q"}},
	}
	rt.Must(t, topology.Declare(t.Context(), s.b, c))
	s.Router = warren.NewRouter(s.b, c, append(opts, warren.Logger(rt.Logger(t)))...)
	return s
}

// send publishes n messages with the ids 0, 1, ...
func (s *service) send(n int) {
	batch := make([]*warren.Message, n)
	for i := range batch {
		batch[i] = &warren.Message{Exchange: s.name, RoutingKey: "key", ID: strconv.Itoa(i), Body: []byte("body")}
	}
	rt.Must(s.t, s.b.Publish(s.t.Context(), batch...))
}

func succeed(context.Context, *warren.Message) error { return nil }

func TestTheErrorPicksTheOutcome(t *testing.T) {
	boom := errors.New("boom")
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		for name, tc := range map[string]struct {
			queue    topology.Queue
			err      error
			again    int // the attempt it is seen again with
			wait     time.Duration
			diesWith string // a header of the dead letter
		}{
			"nil":                    {},
			"discard":                {err: fmt.Errorf("wrapped: %w", warren.Discard(boom))},
			"retry":                  {err: warren.RetryAfter(boom, 300*time.Millisecond), again: 2, wait: 300 * time.Millisecond},
			"retry at once":          {err: warren.RetryAfter(nil, 0), again: 2},
			"retry without delays":   {queue: topology.Queue{Delays: new(false)}, err: warren.RetryAfter(boom, 300*time.Millisecond), again: 2, wait: 300 * time.Millisecond},
			"requeue":                {err: warren.Requeue(boom), again: 1, wait: 100 * time.Millisecond},
			"reject":                 {err: warren.Reject(boom), diesWith: "x-death"},
			"error":                  {err: boom, diesWith: broker.HeaderOriginalQueue},
			"error with headers":     {err: warren.WithHeaders(boom, map[string]any{"why": 1}), diesWith: "why"},
			"unsendable headers":     {err: warren.WithHeaders(boom, map[string]any{"why": boom}), diesWith: broker.HeaderException},
			"error with no dlq":      {queue: topology.Queue{DeadLetter: new(false)}, err: boom, again: 1, wait: time.Second},
			"panic":                  {err: &warren.PanicError{}, diesWith: broker.HeaderOriginalQueue},
			"an error that is a nil": {err: (*strconv.NumError)(nil), diesWith: broker.HeaderOriginalQueue},
		} {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				t.Parallel()
				tc.queue.Type = kind
				s, seen, first := newService(t, tc.queue), make(chan warren.Message, 10), true
				s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
					seen <- *m
					if !first {
						return nil
					}
					if first = false; name == "panic" {
						panic(boom)
					}
					return tc.err
				})
				stop, start := rt.Run(t, s), time.Now()
				s.send(1)
				if m := rt.Receive(t, seen); m.Attempt != 1 || m.Queue != s.name || m.Redelivered {
					t.Errorf("first delivery: %+v", m)
				}
				if tc.again > 0 {
					m := rt.Receive(t, seen)
					if m.Attempt != tc.again || m.ID != "0" || m.Exchange != s.name || m.RoutingKey != "key" || len(m.Headers) > 0 || time.Since(start) < tc.wait {
						t.Errorf("after %v: %+v", time.Since(start), m)
					}
				}
				if tc.diesWith != "" {
					if m := rt.Take(t, s.b, s.name+".dlq", 1)[0]; m.Headers[tc.diesWith] == nil || string(m.Body) != "body" {
						t.Errorf("dead letter: %+v", m)
					}
				}
				rt.Must(t, stop())
				if rt.AwaitDepth(t, s.b, s.name, 0); len(seen) > 0 {
					t.Errorf("seen once more: %+v", <-seen)
				}
				if tc.queue.DeadLetter == nil {
					rt.AwaitDepth(t, s.b, s.name+".dlq", 0)
				}
			})
		}
	}
}

func TestCopiesAreMadeFromTheDeliveryAsItArrived(t *testing.T) {
	s, onward, copied := newService(t, topology.Queue{}), newService(t, topology.Queue{}), newService(t, topology.Queue{})
	s.HandleFunc("q", func(ctx context.Context, m *warren.Message) error {
		attempt := m.Attempt
		m.Body[0], m.Type, m.Attempt, m.Headers["added"] = 'X', "changed", 9, true
		m.Headers["nested"].(map[string]any)["n"] = "changed"
		if attempt == 1 {
			return warren.RetryAfter(nil, time.Millisecond)
		}
		m.Exchange, m.RoutingKey = "", onward.name
		return errors.Join(errors.New("final"), s.b.Publish(ctx, m))
	})
	rt.Run(t, s)
	rt.Must(t, rt.Plain(t, rt.URL(t)).Publish("", s.name, true, false, amqp.Publishing{
		Body: []byte("body"), Type: "t", Expiration: "60000", Headers: amqp.Table{"nested": amqp.Table{"n": "1"}, "CC": []any{copied.name}},
	}))

	dead := rt.Take(t, s.b, s.name+".dlq", 1)[0]
	want := map[string]any{
		"nested": map[string]any{"n": "1"}, "x-original-exchange": "", "x-original-routingKey": s.name, "x-original-queue": s.name,
		"x-warren-failed-attempts": int64(2), "x-dead-letter-exchange": "warren.dlx", "x-dead-letter-queue": s.name + ".dlq",
		"x-exception-message": "final", "x-warren-expiration": int64(60_000), "x-warren-cc": []any{copied.name},
	}
	if _, err := time.Parse("Mon Jan 02 15:04:05 MST 2006", fmt.Sprint(dead.Headers[broker.HeaderFailedAt])); err != nil {
		t.Error(err)
	}
	delete(dead.Headers, broker.HeaderFailedAt)
	if string(dead.Body) != "body" || dead.Type != "t" || dead.TTL != 0 || dead.Transient || !reflect.DeepEqual(dead.Headers, want) {
		t.Errorf("dead letter: %+v", dead)
	}
	if m := rt.Take(t, s.b, onward.name, 1)[0]; m.Attempt != 1 || len(m.Headers) != 2 {
		t.Errorf("published onward with retry state: %+v", m)
	}
	rt.AwaitDepth(t, s.b, copied.name, 1)
}

func TestADeadLetterThatIsRetriedKeepsItsCauseAndOrigin(t *testing.T) {
	s, seen := newService(t, topology.Queue{}), make(chan *warren.Message, 3)
	s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
		if seen <- m; m.Attempt < 3 {
			return warren.RetryAfter(nil, time.Millisecond)
		}
		return nil
	})
	rt.Run(t, s)
	record := map[string]any{
		broker.HeaderException: "boom", broker.HeaderFailedAttempts: int64(5), broker.HeaderOriginalQueue: "billing",
		broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.placed",
	}
	rt.Must(t, s.b.Publish(t.Context(), &warren.Message{Exchange: s.name, Headers: record}))
	for attempt := 1; attempt <= 3; attempt++ {
		if m := rt.Receive(t, seen); m.Attempt != attempt || m.Exchange != s.name || !reflect.DeepEqual(m.Headers, record) {
			t.Errorf("attempt %d: got attempt %d from %q with %v", attempt, m.Attempt, m.Exchange, m.Headers)
		}
	}
}

func TestRequeueNeverReachesTheDeliveryLimit(t *testing.T) {
	s, done, calls := newService(t, topology.Queue{DeliveryLimit: 4}), make(chan int), 0
	s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
		if calls++; calls < 7 {
			return warren.Requeue(nil)
		}
		done <- m.Attempt
		return nil
	})
	rt.Run(t, s)
	if s.send(1); rt.Receive(t, done) != 1 {
		t.Error("an attempt was counted")
	}
}

func TestMessagesThatStayDoNotBlockTheirQueue(t *testing.T) {
	s, done := newService(t, topology.Queue{DeadLetter: new(false), Type: topology.Classic}), make(chan struct{})
	var cured atomic.Bool
	var handled atomic.Int64
	s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
		if m.ID == "300" {
			close(done)
		} else if !cured.Load() {
			return errors.New("poison")
		}
		handled.Add(1)
		return nil
	})
	s.send(301)
	rt.Run(t, s)
	rt.Receive(t, done)
	cured.Store(true)
	rt.Eventually(t, "all are handled", func() bool { return handled.Load() == 301 })
}

func TestOneAtATimeInOrderUntilConcurrencySaysOtherwise(t *testing.T) {
	s, next := newService(t, topology.Queue{}), 0
	done := make(chan struct{})
	s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
		if m.ID != strconv.Itoa(next) || m.Redelivered {
			t.Errorf("in place %d came %s", next, m.ID)
		}
		if next++; next == 5000 {
			close(done)
		}
		return nil
	})
	s.send(5000)
	rt.Run(t, s)
	rt.Receive(t, done)

	s = newService(t, topology.Queue{})
	var running atomic.Int64
	release := make(chan struct{})
	s.HandleFunc("q", func(context.Context, *warren.Message) error {
		running.Add(1)
		<-release
		return nil
	}, warren.Concurrency(8), warren.Prefetch(12))
	s.send(20)
	rt.Run(t, s)
	defer close(release)
	rt.Eventually(t, "the window is full", func() bool { return s.Health().Routes[0].InFlight == 12 && running.Load() == 8 })
	rt.AwaitDepth(t, s.b, s.name, 8)
}

func TestShutdownLetsRunningHandlersFinish(t *testing.T) {
	s, started := newService(t, topology.Queue{}), make(chan struct{}, 10)
	s.HandleFunc("q", func(ctx context.Context, _ *warren.Message) error {
		started <- struct{}{}
		<-warren.Stopping(ctx)
		return ctx.Err()
	}, warren.Concurrency(2), warren.Prefetch(5))
	s.send(5)
	stop := rt.Run(t, s)
	rt.Receive(t, started)
	rt.Receive(t, started)
	rt.Must(t, stop())
	rt.AwaitDepth(t, s.b, s.name, 3)
	if rt.AwaitDepth(t, s.b, s.name+".dlq", 0); len(started) > 0 {
		t.Error("a handler started during shutdown")
	}
}

func TestAfterTheDrainTimeoutTheMessageGoesBack(t *testing.T) {
	s, causes := newService(t, topology.Queue{}, warren.DrainTimeout(50*time.Millisecond)), make(chan error, 2)
	s.HandleFunc("q", func(ctx context.Context, _ *warren.Message) error {
		causes <- nil
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	s.send(1)
	stop := rt.Run(t, s)
	_ = rt.Receive(t, causes)
	rt.Must(t, stop())
	if cause := rt.Receive(t, causes); !errors.Is(cause, warren.ErrDrainTimeout) {
		t.Error(cause)
	}
	if m := rt.Take(t, s.b, s.name, 1)[0]; m.Attempt != 1 {
		t.Errorf("%+v", m)
	}
}

func TestATaskThatFailsStopsTheRouter(t *testing.T) {
	s, boom := newService(t, topology.Queue{}), errors.New("boom")
	s.HandleFunc("q", succeed)
	s.Go(func(context.Context) error { return nil })
	s.Go(func(context.Context) error { return boom })
	s.Go(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	if err := s.Run(t.Context()); !errors.Is(err, boom) || errors.Is(err, context.Canceled) {
		t.Errorf("Run returned %v", err)
	}
}

func TestATaskThatReturnsTheCauseOfShutdownHasNotFailed(t *testing.T) {
	b := memory.New()
	defer b.Close()
	ctx, cancel := context.WithCancelCause(t.Context())
	r := warren.NewRouter(b, topology.Config{})
	r.Go(func(ctx context.Context) error {
		cancel(errors.New("time to go"))
		<-ctx.Done()
		return fmt.Errorf("polling: %w", context.Cause(ctx)) // as net/http does
	})
	rt.Must(t, r.Run(ctx))
}

func TestWhatElseATaskReportsAtShutdownIsLogged(t *testing.T) {
	var log strings.Builder
	b := memory.New()
	defer b.Close()
	ctx, end := context.WithCancelCause(t.Context())
	cancel := func() { end(fmt.Errorf("a signal: %w", context.Canceled)) }
	r := warren.NewRouter(b, topology.Config{}, warren.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	r.Go(func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) })
	r.Go(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	r.Go(func(ctx context.Context) error { cancel(); return errors.Join(ctx.Err(), errors.New("not flushed")) })
	rt.Must(t, r.Run(ctx))
	if strings.Count(log.String(), "task") != 1 || !strings.Contains(log.String(), "not flushed") {
		t.Errorf("logged %s", &log)
	}
}

func TestAFailureIsLoggedWithItsTraceAndNoBody(t *testing.T) {
	const trace = "5e96ff227c497875d1b873819143370b"
	var log strings.Builder
	b := memory.New()
	defer b.Close()
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"q": {}}}, warren.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	r.HandleFunc("q", func(context.Context, *warren.Message) error {
		return warren.WithHeaders(errors.New("boom"), map[string]any{"traceparent": "00-" + trace + "-3cd931e0e3827838-01"})
	})
	stop := rt.Run(t, r)
	rt.Must(t, b.Publish(t.Context(), &warren.Message{RoutingKey: "q", ID: "m1", Body: []byte("secret")}))
	rt.AwaitDepth(t, b, "q.dlq", 1)
	rt.Must(t, stop())
	if want := "message_id=m1 attempt=1 error=boom trace_id=" + trace; !strings.Contains(log.String(), want) || strings.Contains(log.String(), "secret") {
		t.Errorf("want %q and no body in\n%s", want, &log)
	}
}

func TestMiddlewareOrder(t *testing.T) {
	s, order := newService(t, topology.Queue{}), make(chan string, 4)
	named := func(name string) warren.Middleware {
		return func(next warren.Handler) warren.Handler {
			return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				order <- name
				return next.Handle(ctx, m)
			})
		}
	}
	s.Use(named("a"), named("b"))
	s.HandleFunc("q", succeed, warren.With(named("d")))
	s.Use(named("c"))
	rt.Run(t, s)
	s.send(1)
	if got := rt.Receive(t, order) + rt.Receive(t, order) + rt.Receive(t, order) + rt.Receive(t, order); got != "abcd" {
		t.Error(got)
	}
}

func TestWiringMistakesFailAtStartAllAtOnce(t *testing.T) {
	b := memory.New()
	defer b.Close()
	r := warren.NewRouter(b, topology.Config{
		Queues:  map[string]topology.Queue{"a": {}, "b": {}, "c": {}},
		Requeue: topology.Requeue{Exchange: topology.Exchange{Name: "x"}, Queue: topology.Queue{Name: "commands"}, RoutingKey: "k"},
	})
	r.HandleFunc("a", succeed)
	r.HandleFunc("a", succeed)
	r.HandleFunc("typo", succeed)
	r.HandleFunc("b", nil)
	r.HandleFunc("c", succeed, warren.Concurrency(4), warren.Prefetch(2))
	err := fmt.Sprint(r.Run(t.Context()))
	for _, want := range []string{`"a" has two handlers, from router_test.go:`, `route "typo"`, "handler is nil", "Prefetch(2)", "not mounted"} {
		if !strings.Contains(err, want) {
			t.Errorf("no %q in:\n%s", want, err)
		}
	}
	if _, err := b.InspectQueue(t.Context(), "a"); !errors.Is(err, topology.ErrNotFound) {
		t.Errorf("the broker was touched: %v", err)
	}
}
