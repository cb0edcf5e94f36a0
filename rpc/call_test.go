package rpc_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func TestCallersThatShareACorrelationIDGetTheirOwnAnswers(t *testing.T) {
	onBoth(t, func(g *rig) {
		type answer struct {
			N           int
			Correlation string
		}
		g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (answer, error) {
			time.Sleep(time.Duration(n%5) * time.Millisecond) // so that replies overtake each other
			return answer{n, middleware.CorrelationID(ctx)}, nil
		}), warren.Concurrency(16))
		var callers sync.WaitGroup
		for caller := range 32 {
			ctx, to := g.within(rabbittest.Patience), g.to()
			if caller%2 == 0 {
				ctx = middleware.WithCorrelationID(ctx, "order-1")
			} else {
				to.Exchange, to.CorrelationID = g.name, "order-1"
			}
			callers.Go(func() {
				for n := caller * 10; n < caller*10+10; n++ {
					if got, err := rpc.Call[answer](ctx, g.client, to, n); got != (answer{n, "order-1"}) || err != nil {
						g.Errorf("call %d got %+v, %v", n, got, err)
					}
				}
			})
		}
		callers.Wait()
		g.left(0)
	})
}

func TestRequestThatCannotBeSentFailsAloneAndAtOnce(t *testing.T) {
	onBoth(t, func(g *rig) {
		started, release, slow := make(chan bool), make(chan bool), make(chan error)
		g.serve(rpc.Handler(g.server, func(context.Context, int) (bool, error) { started <- true; return <-release, nil }))
		go func() { _, err := call[bool](g, 1); slow <- err }()
		rabbittest.Receive(g, started)

		for _, c := range []struct {
			to   broker.Message
			req  any
			want error
		}{
			{broker.Message{RoutingKey: g.name + ".missing", AllowUnroutable: true}, 1, broker.ErrUnroutable},
			{broker.Message{Exchange: g.name + ".missing"}, 1, broker.ErrUnroutable},
			{g.to(), make(chan int), broker.ErrInvalid},
			{g.to(), make([]byte, 17<<20), broker.ErrInvalid},
		} {
			if _, err := rpc.Call[int](g.within(rabbittest.Patience), g.client, c.to, c.req); !errors.Is(err, c.want) || errors.Is(err, broker.ErrOutcomeUnknown) {
				g.Errorf("got error %v, want %v", err, c.want)
			}
		}
		close(release)
		g.must(rabbittest.Receive(g, slow))
	})
}

func TestDeletedExchangeFailsNoCallToAnother(t *testing.T) {
	g := onRabbitMQ(t)
	started, release, slow := make(chan bool), make(chan bool), make(chan error)
	g.serve(rpc.Handler(g.server, func(_ context.Context, wait bool) (bool, error) {
		if wait {
			started <- true
			<-release
		}
		return true, nil
	}))
	byExchange := func() error {
		_, err := rpc.Call[bool](g.within(rabbittest.Patience), g.client, broker.Message{Exchange: g.name}, false)
		return err
	}
	g.must(byExchange())
	go func() { _, err := call[bool](g, true); slow <- err }()
	rabbittest.Receive(g, started)
	g.must(rabbittest.Plain(t, rabbittest.URL(t)).ExchangeDelete(g.name, false, false))
	g.is(byExchange(), broker.ErrUnroutable)
	close(release)
	g.must(rabbittest.Receive(g, slow))
}

func TestLateRepeatedAndUnknownRepliesAreDropped(t *testing.T) {
	onBoth(t, func(g *rig) {
		var abandoned *warren.Message
		impatient, giveUp := context.WithCancel(g.Context())
		g.serve(warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
			if abandoned == nil {
				abandoned = m
				giveUp()
				return nil
			}
			reply := func(id, body string) *warren.Message {
				return &warren.Message{RoutingKey: m.ReplyTo, CorrelationID: id, Body: []byte(body), AllowUnroutable: true}
			}
			return g.server.Publish(ctx, reply(abandoned.CorrelationID, "-1"), reply("unknown", "-2"),
				reply(m.CorrelationID, string(m.Body)), reply(m.CorrelationID, "-4"), reply(m.CorrelationID, "-5"))
		}))
		_, err := rpc.Call[int](impatient, g.client, g.to(), 0)
		g.is(err, context.Canceled, broker.ErrOutcomeUnknown)
		for n := range 3 {
			if got, err := call[int](g, n); got != n || err != nil {
				g.Errorf("call %d got %d, %v", n, got, err)
			}
		}
	})
}

func TestHandWrittenReplyNeedsNoCorrelationID(t *testing.T) {
	inMemory(t, func(g *rig) {
		g.serve(warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
			return broker.PublishJSON(ctx, g.server, broker.Message{RoutingKey: m.ReplyTo}, 42)
		}))
		g.doubles()
	})
}

// losesCallsInFlight checks what becomes of calls when cut breaks the caller's connection.
func losesCallsInFlight(g *rig, cut func()) {
	const calls = 4
	started, release, errs := make(chan bool, calls), make(chan bool), make(chan error, calls)
	g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
		if n == 0 {
			started <- true
			<-release
		}
		return double(ctx, n)
	}), warren.Concurrency(calls))
	for range calls {
		go func() { _, err := rpc.Call[int](g.Context(), g.client, g.to(), 0); errs <- err }()
		rabbittest.Receive(g, started)
	}
	cut()
	for range calls {
		g.is(rabbittest.Receive(g, errs), broker.ErrOutcomeUnknown)
	}
	close(release)
	g.doubles()
	g.left(0)
}

func TestLostConnectionFailsCallsInFlightAndLaterOnesWork(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		inMemory(t, func(g *rig) { losesCallsInFlight(g, func() { g.caller.(*memory.Broker).Disconnect(10 * time.Second) }) })
	})
	t.Run("rabbitmq", func(t *testing.T) {
		v := rabbittest.NewVHost(t)
		user, url := v.User("^$", `^amq\.default$`, "^$") // a caller needs only to publish its request
		g := newRig(t, rabbittest.Dial(t, url), rabbittest.Dial(t, v.URL), "prices")
		losesCallsInFlight(g, func() { v.Do(http.MethodDelete, "connections/username/"+user, nil) })
	})
}

func TestCallDuringAnOutageIsBoundedAndNotSent(t *testing.T) {
	inMemory(t, func(g *rig) {
		g.caller.(*memory.Broker).Disconnect(time.Hour)
		patient := make(chan error)
		go func() { _, err := rpc.Call[int](g.Context(), g.client, g.to(), 1); patient <- err }()
		time.Sleep(time.Second)
		if _, err := rpc.Call[int](g.within(time.Second), g.client, g.to(), 1); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, broker.ErrOutcomeUnknown) {
			g.Errorf("got error %v, want only the deadline", err)
		}
		g.must(g.client.Close())
		g.is(<-patient, broker.ErrClosed)
	})
}

func TestCloseFailsCallsAndLeavesTheBrokerOpen(t *testing.T) {
	onBoth(t, func(g *rig) {
		g.must(topology.Declare(g.Context(), g.server, g.topology()))
		errs := make(chan error)
		go func() { _, err := call[int](g, 1); errs <- err }()
		rabbittest.AwaitDepth(g, g.server, g.name, 1)
		g.must(g.client.Close())
		g.is(rabbittest.Receive(g, errs), broker.ErrClosed, broker.ErrOutcomeUnknown)
		_, err := call[int](g, 1)
		g.is(err, broker.ErrClosed)

		// Closing among calls that are being sent must not cost the connection.
		g.serve(rpc.Handler(g.server, double), warren.Concurrency(8))
		for range 10 {
			client, answered := rpc.NewClient(g.caller), make(chan bool, 8)
			var callers sync.WaitGroup
			for range cap(answered) {
				callers.Go(func() {
					_, err := rpc.Call[int](g.Context(), client, g.to(), 1)
					for answered <- true; err == nil; {
						_, err = rpc.Call[int](g.Context(), client, g.to(), 1)
					}
					g.is(err, broker.ErrClosed)
				})
			}
			rabbittest.Receive(g, answered)
			g.must(client.Close())
			callers.Wait()
		}
		if status := g.caller.Status(); !status.Connected || status.Reconnects > 0 {
			g.Errorf("the connection was lost: %+v", status)
		}
	})
}

func TestOneTraceCoversCallerAndHandler(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	config := middleware.Config{Telemetry: middleware.Telemetry{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}}
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		g := newRig(t, b, b, "prices")
		g.chain = middleware.Standard(config)
		g.serve(rpc.Handler(b, double))
		g.doubles()
		b.Wait()
		var names []string
		started := spans.Started()
		for i, span := range started {
			if names = append(names, span.Name()); i > 0 && !span.Parent().WithRemote(false).Equal(started[i-1].SpanContext()) {
				t.Errorf("span %d is not a child of the one before", i)
			}
		}
		if got, want := strings.Join(names, ", "), "publish amq.default, process prices, publish amq.default"; got != want {
			t.Errorf("got spans %s, want %s", got, want)
		}
	}, broker.Use(middleware.Outgoing(config)...))
}

func TestATestStandsInForTheOtherService(t *testing.T) {
	for _, declared := range []bool{false, true} {
		warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
			g := newRig(t, b, b, "prices")
			if g.queue.Type = topology.Classic; declared {
				g.must(topology.Declare(t.Context(), b, g.topology()))
			}
			b.Serve("prices", rpc.Handler(b, double))

			r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"orders": {}}}, warren.Logger(rabbittest.Logger(t)))
			var price int
			r.Handle("orders", warren.JSON(func(ctx context.Context, n int) (err error) {
				price, err = rpc.Call[int](ctx, g.client, g.to(), n)
				return err
			}))
			b.Start(r)
			if b.SendJSON("", "orders", 21); price != 42 {
				t.Errorf("got the price %d, want 42", price)
			}
		})
	}
}

func TestCallIsAnsweredAfterTheServerLosesItsConnection(t *testing.T) {
	t.Parallel()
	v := rabbittest.NewVHost(t)
	user, url := v.User(".*", ".*", ".*")
	g := newRig(t, rabbittest.Dial(t, v.URL), rabbittest.Dial(t, url), "prices")
	g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
		if !warren.MessageFrom(ctx).Redelivered {
			v.Do(http.MethodDelete, "connections/username/"+user, nil)
			<-ctx.Done()
			return 0, ctx.Err()
		}
		return double(ctx, n)
	}))
	g.doubles()
	g.left(0)
}
