package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

var errNoStock = errors.New("no stock")

func TestTheCallersDeadlineIsTheHandlers(t *testing.T) {
	onBoth(t, func(g *rig) {
		g.serve(rpc.Handler(g.server, func(ctx context.Context, _ struct{}) (time.Time, error) {
			deadline, _ := ctx.Deadline()
			return deadline, nil
		}))
		stale := g.to()
		stale.Headers = map[string]any{rpc.HeaderDeadline: 1}
		for _, ctx := range []context.Context{g.within(time.Hour), g.Context()} {
			want, _ := ctx.Deadline()
			if got, err := rpc.Call[time.Time](ctx, g.client, stale, nil); !got.Equal(want) || err != nil {
				g.Errorf("got %v, %v; want %v", got, err, want)
			}
		}
	})
}

func TestFinalFailureReachesTheCallerAtTheFirstAttempt(t *testing.T) {
	onBoth(t, func(g *rig) {
		g.serve(rpc.Handler(g.server, func(ctx context.Context, how string) (any, error) {
			if attempt := warren.MessageFrom(ctx).Attempt; attempt > 1 {
				g.Errorf("%q had attempt %d", how, attempt)
			}
			switch how {
			case "panic":
				panic("boom")
			case "unencodable":
				return make(chan int), nil
			case "too large":
				return make([]byte, 17<<20), nil
			}
			return nil, map[string]error{
				"permanent": warren.Permanent(errNoStock), "rejected": warren.Reject(errNoStock),
				"long":      warren.Permanent(errors.New(strings.Repeat("é", 1<<20))),
				"discarded": warren.Discard(errNoStock), "refused": fmt.Errorf("asking: %w", &rpc.Error{Message: "no stock"}),
				"too late": warren.RetryAfter(errNoStock, time.Hour),
			}[how]
		}))
		dead := 0
		for _, c := range []struct {
			req  any
			want string
			dead int
		}{
			{"permanent", "no stock", 1},
			{"rejected", "no stock", 1},
			{"too late", "no stock", 1},
			{"discarded", "no stock", 0},
			{"refused", "asking: no stock", 0},
			{"long", "éé...", 1},
			{"panic", "panic: boom", 1},
			{"unencodable", "unsupported type: chan int", 1},
			{"too large", "(Config.MaxBodySize)", 1},
			{7, "cannot unmarshal number into Go value of type string", 1},
			{[]byte("null"), "the body is null", 1},
		} {
			_, err := call[any](g, c.req)
			if got := g.failed(err); !strings.HasSuffix(got, c.want) || strings.Contains(got, "\n") {
				g.Errorf("%v: got %.300q, want it to end in %q", c.req, got, c.want)
			}
			dead += c.dead
			g.left(dead)
		}
	})
}

func TestFailureIsRetriedUntilItsDeadline(t *testing.T) {
	const s = time.Second
	retryInASecond := func(next warren.Handler) warren.Handler {
		return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error { return warren.RetryAfter(next.Handle(ctx, m), s) })
	}
	for name, c := range map[string]struct {
		chain      []warren.Middleware
		options    []warren.RouteOption
		timeout    time.Duration
		succeedsAt int
		attempts   []time.Duration
	}{
		"no middleware":       {timeout: time.Minute, attempts: []time.Duration{0}},
		"success on a retry":  {chain: middleware.Standard(), timeout: 5 * s, succeedsAt: 2, attempts: []time.Duration{0, s}},
		"attempts run out":    {chain: middleware.Standard(), timeout: time.Minute, attempts: []time.Duration{0, s, 3 * s, 7 * s, 15 * s}},
		"time runs out":       {chain: middleware.Standard(), timeout: 5 * s, attempts: []time.Duration{0, s, 3 * s}},
		"in place":            {chain: middleware.Standard(middleware.RetryPolicy{InPlace: true}), timeout: 5 * s, attempts: []time.Duration{0, s, 3 * s}},
		"in order":            {chain: middleware.Standard(), options: []warren.RouteOption{warren.OrderBy(func(*warren.Message) string { return "a" })}, timeout: 5 * s, attempts: []time.Duration{0, s, 3 * s}},
		"a middleware's own":  {chain: []warren.Middleware{retryInASecond}, timeout: 2500 * time.Millisecond, attempts: []time.Duration{0, s, 2 * s}},
		"the policy declines": {chain: middleware.Standard(middleware.RetryPolicy{If: func(error) bool { return false }}), timeout: 5 * s, attempts: []time.Duration{0}},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(g *rig) {
				var attempts []time.Duration
				g.chain = c.chain
				start := time.Now()
				stop := g.serve(rpc.Handler(g.server, func(context.Context, struct{}) (int, error) {
					if attempts = append(attempts, time.Since(start).Truncate(s)); len(attempts) == c.succeedsAt {
						return 42, nil
					}
					return 0, errNoStock
				}), c.options...)
				got, err := rpc.Call[int](g.within(c.timeout), g.client, g.to(), nil)
				answered := time.Since(start).Truncate(s)
				time.Sleep(time.Hour)
				g.must(stop())
				if !slices.Equal(attempts, c.attempts) || answered != attempts[len(attempts)-1] {
					g.Errorf("attempts at %v and the answer at %v, want attempts at %v", attempts, answered, c.attempts)
				}
				if c.succeedsAt == 0 && g.failed(err) != "no stock" || c.succeedsAt > 0 && got != 42 {
					g.Errorf("got %d, %v", got, err)
				}
				g.left(1 - min(c.succeedsAt, 1))
			})
		})
	}
}

func TestRetriedRequestIsAnsweredOnRabbitMQ(t *testing.T) {
	t.Parallel()
	g := onRabbitMQ(t)
	g.chain = middleware.Standard(middleware.RetryPolicy{Initial: time.Millisecond})
	g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
		if warren.MessageFrom(ctx).Attempt < 3 {
			return 0, errNoStock
		}
		return double(ctx, n)
	}))
	g.doubles()
}

func TestAbandonedRequestIsDroppedAndCounted(t *testing.T) {
	test := func(g *rig) {
		metrics := sdkmetric.NewManualReader()
		otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)))
		defer otel.SetMeterProvider(noop.NewMeterProvider())

		g.must(topology.Declare(g.Context(), g.server, g.topology()))
		sendUntil := func(deadline time.Time, body string) {
			g.must(g.caller.Publish(g.Context(), &broker.Message{
				RoutingKey: g.name, ReplyTo: "gone", Headers: map[string]any{rpc.HeaderDeadline: deadline.UnixNano()}, Body: []byte(body),
			}))
		}
		sendUntil(time.Now(), "1")
		sendUntil(time.Now(), "not JSON")
		sendUntil(time.Now().Add(time.Second), "0")
		stop := g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
			switch n {
			case 1:
				g.Error("the handler was given a request that was past its deadline")
			case 0:
				<-ctx.Done()
				return 0, ctx.Err()
			}
			return double(ctx, n)
		}))
		g.doubles()
		g.must(stop())
		g.left(0)

		var collected metricdata.ResourceMetrics
		g.must(metrics.Collect(g.Context(), &collected))
		var abandoned int64
		for _, scope := range collected.ScopeMetrics {
			for _, m := range scope.Metrics {
				if m.Name == "warren.rpc.abandoned" {
					abandoned = m.Data.(metricdata.Sum[int64]).DataPoints[0].Value
				}
			}
		}
		if abandoned != 3 {
			g.Errorf("counted %d abandoned requests, want 3", abandoned)
		}
	}
	// The meter provider is global, so these do not run beside other tests.
	t.Run("memory", func(t *testing.T) { inMemory(t, test) })
	t.Run("rabbitmq", func(t *testing.T) { test(onRabbitMQ(t)) })
}

func TestRequestThatOutwaitsItsCallerInTheQueueIsNotDeadLettered(t *testing.T) {
	inMemory(t, func(g *rig) {
		g.must(topology.Declare(g.Context(), g.server, g.topology()))
		_, err := rpc.Call[int](g.within(time.Second), g.client, g.to(), 1)
		g.is(err, context.DeadlineExceeded)
		time.Sleep(time.Minute)
		g.serve(rpc.Handler(g.server, double))
		g.doubles()
		g.left(0)
	})
}

func TestCallerIsNotToldOfWorkThatFailsToCommit(t *testing.T) {
	inMemory(t, func(g *rig) {
		commit := func(next warren.Handler) warren.Handler {
			return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				return errors.Join(next.Handle(ctx, m), errors.New("the commit failed"))
			})
		}
		g.serve(rpc.Handler(g.server, double), warren.With(commit))
		if _, err := call[int](g, 1); g.failed(err) != "the commit failed" {
			g.Errorf("got %v", err)
		}
	})
}

func TestAnsweredFailureDoesNotRunAgainOnAQueueWithNoDeadLetters(t *testing.T) {
	inMemory(t, func(g *rig) {
		var runs atomic.Int32
		g.queue.DeadLetter = new(false)
		g.serve(rpc.Handler(g.server, func(context.Context, int) (int, error) { runs.Add(1); return 0, warren.Permanent(errNoStock) }))
		_, err := call[int](g, 1)
		g.failed(err)
		if time.Sleep(time.Hour); runs.Load() != 1 {
			g.Errorf("it ran %d times", runs.Load())
		}
	})
}

func TestRequestCutShortByShutdownIsAnsweredByTheNextInstance(t *testing.T) {
	inMemory(t, func(g *rig) {
		started, answered := make(chan bool), make(chan bool)
		stop := g.serve(rpc.Handler(g.server, func(ctx context.Context, _ int) (int, error) {
			started <- true
			<-ctx.Done()
			return 0, ctx.Err()
		}))
		go func() { g.doubles(); answered <- true }()
		<-started
		g.must(stop())
		g.serve(rpc.Handler(g.server, double))
		<-answered
	})
}

func TestReplyIsSentAgainAndTheWorkIsNot(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		g := newRig(t, b, b, "prices")
		lostOnce := false
		g.serve(rpc.Handler(broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			if !lostOnce {
				lostOnce = true
				return broker.ErrOutcomeUnknown
			}
			return b.Publish(ctx, msgs...)
		}), double))
		g.doubles()
		b.SendJSON("", "prices", 1) // it asks for no reply
		if delivered, published := len(b.Delivered("prices")), len(b.Published()); delivered != 2 || published != 2 {
			t.Errorf("%d deliveries and %d messages published, want two requests and one reply", delivered, published)
		}
		g.left(0)
	})
}

func TestNilFunctionFailsAtTheStart(t *testing.T) {
	g := routetest.Memory(t, topology.Queue{})
	r := g.Router()
	r.Handle(g.Queue, rpc.Handler[int, int](g, nil))
	routetest.Refused(t, r, "rpc.Handler is nil")
}

func TestReplyGoesToAnOrdinaryQueue(t *testing.T) {
	onBoth(t, func(g *rig) {
		g.serve(rpc.Handler(g.server, double))
		replies := g.name + ".dlq" // it is there, and nothing else uses it
		g.must(broker.PublishJSON(g.Context(), g.caller, broker.Message{RoutingKey: g.name, ReplyTo: replies, CorrelationID: "mine"}, 4))
		if m := rabbittest.Take(g, g.caller, replies, 1)[0]; string(m.Body) != "8" || m.CorrelationID != "mine" || m.Transient {
			g.Errorf("got %+v", m)
		}
	})
}

func TestThrottledRequestRunsAgainWhileItsCallerWaits(t *testing.T) {
	inMemory(t, func(g *rig) {
		opens := time.Now().Add(10 * time.Second)
		g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
			if wait := time.Until(opens); wait > 0 {
				return 0, warren.Throttle(errNoStock, wait)
			} else if n == 0 {
				g.Error("a request ran after its deadline")
			}
			return double(ctx, n)
		}))
		_, err := rpc.Call[int](g.within(time.Second), g.client, g.to(), 0)
		g.is(err, context.DeadlineExceeded)
		g.doubles()
		g.left(0)
	})
}
