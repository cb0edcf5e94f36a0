package warrentest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

var (
	errBusy = errors.New("busy")
	quick   = middleware.RetryPolicy{MaxAttempts: 3, Initial: 50 * time.Millisecond}
)

type handler = func(context.Context, *warren.Message) error

// everywhere runs test on a fake clock, in memory in real time, and on RabbitMQ.
// It gives it two names for queues.
func everywhere(t *testing.T, test func(t *testing.T, b *warrentest.Broker, q, other string), opts ...broker.Option) {
	t.Run("synctest", func(t *testing.T) {
		warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) { test(t, b, "q", "other") }, opts...)
	})
	t.Run("memory", func(t *testing.T) { test(t, warrentest.New(t, opts...), "q", "other") })
	t.Run("rabbitmq", func(t *testing.T) {
		q, other := rabbittest.Name(t), rabbittest.Name(t)
		warrentest.Run(t, rabbittest.URL(t), func(t *testing.T, b *warrentest.Broker) { test(t, b, q, other) }, opts...)
	})
}

func router(b *warrentest.Broker, p middleware.RetryPolicy, queues map[string]topology.Queue) *warren.Router {
	r := warren.NewRouter(b, topology.Config{Queues: queues}, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Use(middleware.Standard(p)...)
	return r
}

// serve starts h on queue q, and declares the others.
func serve(b *warrentest.Broker, p middleware.RetryPolicy, h handler, q string, others ...string) *warren.Router {
	queues := map[string]topology.Queue{q: {}}
	for _, name := range others {
		queues[name] = topology.Queue{}
	}
	r := router(b, p, queues)
	r.HandleFunc(q, h)
	b.Start(r)
	return r
}

func succeed(context.Context, *warren.Message) error { return nil }

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func ids(msgs []*warren.Message) (all string) {
	for _, m := range msgs {
		all += m.ID
	}
	return all
}

func TestDefaultRetriesOnTheFakeClock(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		start := time.Now()
		var attempts []time.Duration
		serve(b, middleware.RetryPolicy{}, func(context.Context, *warren.Message) error {
			attempts = append(attempts, time.Since(start))
			return errBusy
		}, "q")
		b.SendJSON("", "q", 1)
		equal(t, "attempts", fmt.Sprint(attempts), "[0s 1s 3s 7s 15s]")
		equal(t, "time taken", time.Since(start), 15*time.Second)
	})
}

func TestMonthLongDelayOnTheFakeClock(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		const month = 30 * 24 * time.Hour
		start := time.Now()
		serve(b, quick, succeed, "q")
		b.Send(&warren.Message{RoutingKey: "q", ID: "a", Delay: month})
		equal(t, "delivered", ids(b.Delivered("q")), "a")
		equal(t, "headers", len(b.Delivered("q")[0].Headers), 0)
		equal(t, "time taken", time.Since(start), month)
	})
}

func TestRecordsTellOutcomesApart(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, other string) {
		serve(b, quick, func(ctx context.Context, m *warren.Message) error {
			m.Body[0] = '!'
			switch {
			case m.ID == "p":
				return b.Publish(ctx, &warren.Message{RoutingKey: other, ID: "o"})
			case m.ID == "j":
				return warren.Reject(nil)
			case m.ID == "d", m.ID == "r" && m.Attempt == 1:
				return errBusy
			}
			return nil
		}, q, other)
		for _, id := range "prdj" {
			b.Send(&warren.Message{RoutingKey: q, ID: string(id), Body: []byte("body")})
		}
		equal(t, "delivered", ids(b.Delivered(q)), "prrdddj")
		equal(t, "as it arrived", string(b.Delivered(q)[0].Body), "body")
		equal(t, "published", ids(b.Published()), "o")
		equal(t, "outgoing middleware", b.Published()[0].CorrelationID != "", true)
		equal(t, "retried", ids(b.Retried(q)), "rdd")
		equal(t, "second wait", b.Retried(q)[2].Delay, 2*quick.Initial)
		equal(t, "dead-lettered", ids(b.DeadLettered(q)), "dj")
		equal(t, "cause", b.DeadLettered(q)[0].Headers[broker.HeaderException], "busy")
		for range 2 {
			equal(t, "dead-letter queue", ids(b.Queued(q+".dlq")), "dj")
		}
		equal(t, "unconsumed queue", ids(b.Queued(other)), "o")
		equal(t, "work queue", ids(b.Queued(q)), "")
	}, broker.Use(middleware.Outgoing()...))
}

func TestRequeueIsNotARetry(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		seen := 0
		serve(b, quick, func(_ context.Context, m *warren.Message) error {
			if seen++; m.Attempt == 1 {
				return errBusy
			} else if seen < 30 { // often enough that the router replaces it with a copy
				return warren.Requeue(nil)
			}
			return nil
		}, "q")
		b.SendJSON("", "q", 1)
		equal(t, "deliveries, retries, published", []int{seen, len(b.Retried("q")), len(b.Published())}, []int{30, 1, 0})
	})
}

// Messages hop between two queues by every means there is, all under one id.
func TestWaitNeverReturnsEarly(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, other string) {
		var finished atomic.Int64
		hop := func(ctx context.Context, m *warren.Message) error {
			if len(m.Body) == 0 {
				finished.Add(1)
				return nil
			}
			next := &warren.Message{RoutingKey: map[string]string{q: other, other: q}[m.Queue], ID: "same", Body: m.Body[1:]}
			switch how := m.Body[0]; {
			case how == 0 && m.Attempt == 1:
				return warren.RetryAfter(nil, time.Millisecond)
			case how == 1:
				next.Delay = 30 * time.Millisecond
			case how == 2:
				if err := warren.Ack(ctx); err != nil {
					return err
				}
				time.Sleep(20 * time.Millisecond)
			}
			return b.Publish(ctx, next)
		}
		for range 2 { // competing instances
			r := router(b, quick, map[string]topology.Queue{q: {}, other: {Type: topology.Classic}})
			r.HandleFunc(q, hop)
			r.HandleFunc(other, hop, warren.Concurrency(3))
			b.Start(r)
		}
		random, sent := rand.New(rand.NewPCG(1, 1)), 0
		for round := range 40 {
			msgs := make([]*warren.Message, 1+random.IntN(3))
			for i := range msgs {
				msgs[i] = &warren.Message{RoutingKey: q, ID: "same"}
				for range random.IntN(5) {
					msgs[i].Body = append(msgs[i].Body, byte(random.IntN(10)))
				}
			}
			b.Send(msgs...)
			if sent += len(msgs); finished.Load() != int64(sent) {
				t.Fatalf("round %d: %d of %d finished", round, finished.Load(), sent)
			}
		}
	})
}

func TestWaitFollowsAWaitingQueue(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, waiting string) {
		r := router(b, quick, map[string]topology.Queue{
			q:       {DeadLetterTo: topology.DeadLetterTarget{Queue: waiting}},
			waiting: {TTL: 700 * time.Millisecond, DeadLetterTo: topology.DeadLetterTarget{Queue: q}},
		})
		r.HandleFunc(q, func(_ context.Context, m *warren.Message) error {
			if m.Headers["x-death"] == nil {
				return warren.Reject(nil)
			}
			return nil
		})
		b.Start(r)
		b.Send(&warren.Message{RoutingKey: q, ID: "a"})
		equal(t, "delivered", ids(b.Delivered(q)), "aa")
	})
}

func TestWaitLeavesWhatNobodyConsumes(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, other string) {
		r := router(b, quick, map[string]topology.Queue{q: {}, other: {TTL: time.Hour}})
		r.HandleFunc(q, succeed)
		b.Start(r)
		start := time.Now()
		b.Send(&warren.Message{RoutingKey: other, ID: "a"}, &warren.Message{RoutingKey: other, Delay: 2 * b.Timeout})
		equal(t, "queued", ids(b.Queued(other)), "a")
		equal(t, "waited for it", time.Since(start) > b.Timeout, false)
	})
}

func TestWaitWithAPausedRoute(t *testing.T) {
	for _, autoDelete := range []bool{false, true} {
		t.Run("autoDelete="+strconv.FormatBool(autoDelete), func(t *testing.T) {
			everywhere(t, func(t *testing.T, b *warrentest.Broker, q, _ string) {
				var handled atomic.Int64
				r := router(b, quick, map[string]topology.Queue{q: {AutoDelete: &autoDelete}})
				r.HandleFunc(q, func(context.Context, *warren.Message) error { handled.Add(1); return nil })
				b.Start(r)
				for round := range int64(5) {
					rabbittest.Must(t, r.Pause(q))
					b.SendJSON("", q, 1)
					equal(t, "handled while paused", handled.Load(), round)
					rabbittest.Must(t, r.Resume(q))
					b.Wait()
					equal(t, "handled once resumed", handled.Load(), round+1)
				}
			})
		})
	}
}

func TestQueuedKeepsTheOrder(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, other string) {
		serve(b, quick, succeed, q, other)
		var msgs []*warren.Message
		for i := range 100 {
			msgs = append(msgs, &warren.Message{RoutingKey: other, ID: fmt.Sprint(i, " ")})
		}
		b.Send(msgs...)
		for range 3 {
			equal(t, "queued", ids(b.Queued(other)), ids(msgs))
		}
	})
}

func TestFailNextPublish(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, other string) {
		results := make(chan error, 3)
		serve(b, quick, func(ctx context.Context, m *warren.Message) error {
			err := b.Publish(ctx, &warren.Message{RoutingKey: other, ID: strconv.Itoa(m.Attempt)})
			results <- err
			return err
		}, q, other)
		b.FailNextPublish(broker.ErrRefused)
		b.FailNextPublish(broker.ErrOutcomeUnknown)
		b.SendJSON("", q, 1)
		for _, want := range []error{broker.ErrRefused, broker.ErrOutcomeUnknown, nil} {
			if err := <-results; !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		equal(t, "published", ids(b.Published()), "23")
		equal(t, "arrived", ids(b.Queued(other)), "23")
	})
}

func TestPublishReportsEachFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, missing string) {
		serve(b, quick, succeed, q)
		b.FailNextPublish(errBusy)
		msgs := []*warren.Message{nil, {RoutingKey: q}, {RoutingKey: missing, Delay: time.Hour}, {RoutingKey: q, ID: "a"}}
		errs := broker.Errors(b.Publish(t.Context(), msgs...), len(msgs))
		for i, want := range []error{broker.ErrInvalid, errBusy, broker.ErrUnroutable, nil} {
			if !errors.Is(errs[i], want) {
				t.Errorf("message %d: got %v, want %v", i, errs[i], want)
			}
		}
		b.Wait()
		equal(t, "published, delivered", ids(b.Published())+ids(b.Delivered(q)), "aa")
	})
}

func TestRepeatNextDelivery(t *testing.T) {
	everywhere(t, func(t *testing.T, b *warrentest.Broker, q, _ string) {
		serve(b, quick, succeed, q)
		b.RepeatNextDelivery(q)
		b.Send(&warren.Message{RoutingKey: q, ID: "a"})
		b.Send(&warren.Message{RoutingKey: q, ID: "b"})
		var got []string
		for _, m := range b.Delivered(q) {
			got = append(got, fmt.Sprint(m.ID, m.Attempt, m.Redelivered))
		}
		equal(t, "delivered", got, []string{"a1 false", "a1 true", "b1 false"})
	})
}

func TestHandle(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		attempt int
		want    string
	}{
		"success":       {nil, 0, "ack 0s <nil>"},
		"first failure": {errBusy, 0, "retry 1s busy"},
		"third failure": {errBusy, 3, "retry 4s busy"},
		"last failure":  {errBusy, 5, "dead-letter 0s busy"},
		"requeue":       {warren.Requeue(errBusy), 0, "requeue 0s busy"},
	} {
		t.Run(name, func(t *testing.T) {
			m, calls := &warren.Message{Exchange: "orders", RoutingKey: "new", Queue: "billing", Attempt: c.attempt, Headers: map[string]any{"n": 1}}, 0
			got := warrentest.Handle(t, warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				calls++
				route, _ := warren.RouteFrom(ctx)
				equal(t, "delivery", []any{m.Exchange, m.RoutingKey, route.Queue.Name, m.Headers["n"], warren.MessageFrom(ctx) == m},
					[]any{"orders", "new", "billing", int64(1), true})
				m.Headers["n"] = 2
				return c.err
			}), m, middleware.Standard()...)
			equal(t, "result", fmt.Sprint(got.Action, got.Delay, got.Err), c.want)
			equal(t, "calls, header", []any{calls, m.Headers["n"]}, []any{1, 1})
		})
	}
}

func TestHandleReportsAPanic(t *testing.T) {
	got := warrentest.Handle(t, warren.HandlerFunc(func(context.Context, *warren.Message) error { panic("oops") }), &warren.Message{})
	if p, ok := errors.AsType[*warren.PanicError](got.Err); !ok || p.Value != "oops" || got.Action != warren.ActionDeadLetter {
		t.Fatalf("got %+v", got)
	}
}

// doomed is a test that is meant to fail.
type doomed struct {
	*testing.T
	failure string
}

func (d *doomed) Fatalf(format string, args ...any) {
	d.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func fails(t *testing.T, want string, test func(testing.TB)) {
	t.Helper()
	d := &doomed{T: t}
	var wg sync.WaitGroup
	wg.Go(func() { test(d) })
	if wg.Wait(); !strings.Contains(d.failure, want) {
		t.Errorf("failed with %q, want %q", d.failure, want)
	}
}

func TestMistakesFailTheTestAndSayWhy(t *testing.T) {
	sendTo := func(h handler) func(*warrentest.Broker) {
		return func(b *warrentest.Broker) {
			r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"q": {}}}, warren.Logger(slog.New(slog.DiscardHandler)))
			r.HandleFunc("q", h)
			b.Start(r)
			b.SendJSON("", "q", 1)
		}
	}
	for want, test := range map[string]func(*warrentest.Broker){
		"no queue would receive it":       func(b *warrentest.Broker) { b.SendJSON("", "typo", 1) },
		`queue "typo": does not exist`:    func(b *warrentest.Broker) { b.DeadLettered("typo") },
		"the router did not start: route": func(b *warrentest.Broker) { serve(b, quick, nil, "q") },
		`after 1m0s: queue "q" has 1 messages being handled`: sendTo(func(ctx context.Context, _ *warren.Message) error {
			<-ctx.Done()
			return nil
		}),
		"being handled or given back": sendTo(func(context.Context, *warren.Message) error { return warren.Requeue(nil) }),
		`is on its way to queue "q"`:  sendTo(func(context.Context, *warren.Message) error { return warren.RetryAfter(nil, time.Hour) }),
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { fails(t, want, func(t testing.TB) { test(warrentest.New(t)) }) })
		})
	}
	fails(t, "not due for 1h0m0s; run the test on a fake clock", func(t testing.TB) {
		b := warrentest.New(t)
		serve(b, quick, succeed, "q")
		b.Send(&warren.Message{RoutingKey: "q", Delay: time.Hour})
	})
	synctest.Test(t, func(t *testing.T) {
		fails(t, "cannot be used inside synctest", func(t testing.TB) { warrentest.Dial(t, "unused://") })
	})
}

// BenchmarkSend sends messages that each fail once. The time for one should
// hardly grow with their number.
func BenchmarkSend(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			w := warrentest.New(b)
			serve(w, middleware.RetryPolicy{Initial: time.Millisecond}, func(_ context.Context, m *warren.Message) error {
				return map[int]error{1: errBusy}[m.Attempt]
			}, "q")
			for b.Loop() {
				w.Send(slices.Repeat([]*warren.Message{{RoutingKey: "q"}}, n)...)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/message")
		})
	}
}
