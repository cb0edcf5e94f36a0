package middleware_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

// dependency is what a handler calls. It always refuses a body that begins with "bad".
type dependency struct {
	down  atomic.Bool
	calls atomic.Int64
	done  routetest.Log
}

func (d *dependency) Ping(context.Context) error {
	if d.down.Load() {
		return errors.New("connection refused")
	}
	return nil
}

func (d *dependency) Handle(ctx context.Context, m *warren.Message) error {
	return d.handleBatch(ctx, []*warren.Message{m})
}

func (d *dependency) handleBatch(ctx context.Context, msgs []*warren.Message) error {
	d.calls.Add(1)
	if err := errors.Join(ctx.Err(), d.Ping(ctx)); err != nil {
		return err
	}
	failed := warren.BatchError{}
	for i, m := range msgs {
		if bytes.HasPrefix(m.Body, []byte("bad")) {
			failed[i] = errors.New("refused")
		} else {
			d.done.Add(string(m.Body))
		}
	}
	if len(failed) > 0 {
		return failed
	}
	return nil
}

func (d *dependency) awaitCalls(t *testing.T, n int64) {
	t.Helper()
	n += d.calls.Load()
	rabbittest.Eventually(t, "the dependency is called", func() bool { return d.calls.Load() >= n })
}

// breakerRoutes are the ways to schedule a route. Those with order need a Ping.
var breakerRoutes = map[string]func(*warren.Router, string, *dependency){
	"one at a time": func(r *warren.Router, q string, d *dependency) { r.Handle(q, d) },
	"concurrent":    func(r *warren.Router, q string, d *dependency) { r.Handle(q, d, warren.Concurrency(8)) },
	"batches": func(r *warren.Router, q string, d *dependency) {
		r.HandleBatch(q, warren.Batch{Size: 4, Wait: 10 * time.Millisecond}, d.handleBatch)
	},
	"ordered": func(r *warren.Router, q string, d *dependency) {
		r.Handle(q, d, warren.Concurrency(4), warren.OrderBy(func(*warren.Message) string { return "" }))
	},
}

// breakerRouter allows a single attempt, so that any which is burnt is a dead letter.
func breakerRouter(g *routetest.Rig, route string, d *dependency, p middleware.BreakerPolicy, more ...warren.Middleware) *warren.Router {
	if route == "ordered" {
		p.Ping = d.Ping
	}
	r := g.Router(warren.DrainTimeout(time.Hour))
	r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 1})...)
	r.Use(middleware.Breaker(p))
	r.Use(more...)
	breakerRoutes[route](r, g.Queue, d)
	return r
}

// onFakeClock runs test inside synctest, with a queue like q in memory.
func onFakeClock(t *testing.T, q topology.Queue, test func(*testing.T, *routetest.Rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, routetest.Memory(t, q)) })
}

func TestBreakerRidesOutAnOutage(t *testing.T) {
	for route := range breakerRoutes {
		t.Run(route, func(t *testing.T) {
			onFakeClock(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
				var d dependency
				policy := middleware.BreakerPolicy{Failures: 2, Cooldown: time.Second}
				stop := rabbittest.Run(t, breakerRouter(g, route, &d, policy, middleware.Timeout(900*time.Millisecond)))
				sent := routetest.Numbers(40)
				g.Send(sent[:10]...)
				d.done.Await(t, 10)
				d.down.Store(true)
				g.Send(sent[10:]...)
				d.awaitCalls(t, 10)
				d.down.Store(false)
				routetest.Same(t, d.done.Await(t, 40), sent...)
				if route == "ordered" {
					routetest.Equal(t, d.done.All(), sent...)
				}
				rabbittest.Must(t, stop())
				g.Left(0, 0)
			})
		})
	}
}

// holdWatch is a broker that notes the longest time a delivery stayed unsettled.
type holdWatch struct {
	broker.Broker
	longest atomic.Int64
}

type watchedConsumer struct {
	broker.Consumer
	watch *holdWatch
	since sync.Map
}

func (w *holdWatch) Consume(ctx context.Context, queue string, window int, deliver func(*broker.Delivery)) (_ broker.Consumer, err error) {
	c := &watchedConsumer{watch: w}
	c.Consumer, err = w.Broker.Consume(ctx, queue, window, func(d *broker.Delivery) {
		c.since.Store(d.Tag, time.Now())
		deliver(d)
	})
	return c, err
}

func (c *watchedConsumer) note(tag, _ any) bool {
	if since, ok := c.since.LoadAndDelete(tag); ok {
		held := int64(time.Since(since.(time.Time)))
		for old := c.watch.longest.Load(); held > old && !c.watch.longest.CompareAndSwap(old, held); {
			old = c.watch.longest.Load()
		}
	}
	return true
}

func (c *watchedConsumer) Settle(tag uint64, how broker.Settlement) {
	c.note(tag, nil)
	c.Consumer.Settle(tag, how)
}

func (c *watchedConsumer) Close(ctx context.Context) error {
	c.since.Range(c.note)
	return c.Consumer.Close(ctx)
}

// The outage lasts for many times the consumer timeout, and more returns than the
// delivery limit allows. It begins when the window is at its widest.
func TestBreakerRidesOutALongOutage(t *testing.T) {
	const consumerTimeout, outage = 5 * time.Minute, 2 * time.Hour
	for route := range breakerRoutes {
		for _, n := range []int{1, 3000} {
			t.Run(fmt.Sprint(route, " ", n), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					g := routetest.Memory(t, topology.Queue{Arguments: topology.Arguments{"x-consumer-timeout": consumerTimeout.Milliseconds()}})
					watch := &holdWatch{Broker: g.Broker}
					g.Broker = watch
					var d dependency
					var began sync.Once
					outageHalfway := func(next warren.Handler) warren.Handler {
						return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
							if len(d.done.All()) >= n/2 {
								began.Do(func() { d.down.Store(true) })
							}
							return next.Handle(ctx, m)
						})
					}
					g.Send(routetest.Numbers(n)...)
					stop := rabbittest.Run(t, breakerRouter(g, route, &d, middleware.BreakerPolicy{}, outageHalfway))
					time.Sleep(outage)
					if calls := d.calls.Load() - int64(n/2); calls > int64(outage/(5*time.Second))+20 {
						t.Errorf("%d calls during the outage", calls)
					}
					d.down.Store(false)
					routetest.Same(t, d.done.Await(t, n), routetest.Numbers(n)...)
					rabbittest.Must(t, stop())
					g.Left(0, 0)
					if held := time.Duration(watch.longest.Load()); held >= consumerTimeout {
						t.Errorf("a delivery was held for %v", held)
					}
				})
			})
		}
	}
}

func TestBreakerGetsPastABadProbe(t *testing.T) {
	for route := range breakerRoutes {
		for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
			t.Run(route+" "+string(kind), func(t *testing.T) {
				onFakeClock(t, topology.Queue{Type: kind}, func(t *testing.T, g *routetest.Rig) {
					var d dependency
					d.down.Store(true)
					g.Send("bad")
					rabbittest.Run(t, breakerRouter(g, route, &d, middleware.BreakerPolicy{Failures: 1}))
					d.awaitCalls(t, 2)
					d.down.Store(false)
					g.Send(routetest.Numbers(20)...)
					routetest.Same(t, d.done.Await(t, 20), routetest.Numbers(20)...)
				})
			})
		}
	}
}

func badRun(n int) []string {
	bodies := routetest.Numbers(n)
	for i := range bodies {
		bodies[i] = "bad" + bodies[i]
	}
	return bodies
}

// The dependency is up, yet the head of the queue looks like an outage.
func TestBreakerGetsPastARunOfBadMessages(t *testing.T) {
	for route, mount := range breakerRoutes {
		for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
			for _, bad := range []int{10, 60, 100, 150, 400} {
				t.Run(fmt.Sprint(route, " ", kind, " ", bad), func(t *testing.T) {
					onFakeClock(t, topology.Queue{Type: kind}, func(t *testing.T, g *routetest.Rig) {
						var d dependency
						var policy middleware.BreakerPolicy
						limit, good := time.Minute, routetest.Numbers(max(bad, 100))
						if route == "ordered" { // one key, so each bad message takes all its attempts first
							policy.Ping, limit = d.Ping, time.Duration(bad+1)*15*time.Second
						}
						r := g.Router(warren.Logger(slog.New(slog.DiscardHandler)))
						r.Use(middleware.Standard()...)
						r.Use(middleware.Breaker(policy))
						mount(r, g.Queue, &d)
						g.Send(append(badRun(bad), good...)...)
						rabbittest.Run(t, r)
						if time.Sleep(limit); len(d.done.All()) != len(good) {
							t.Fatalf("%d of %d good messages were handled within %v", len(d.done.All()), len(good), limit)
						}

						// A real outage still gets one probe in a cooldown, however many messages wait.
						time.Sleep(5 * time.Minute)
						d.down.Store(true)
						before := d.calls.Load()
						g.Send(routetest.Numbers(500)...)
						if time.Sleep(time.Minute); d.calls.Load()-before > 12+20 {
							t.Errorf("%d calls in the first minute of an outage", d.calls.Load()-before)
						}
						d.down.Store(false)
						d.done.Await(t, len(good)+500)
					})
				})
			}
		}
	}
}

func TestBreakerLogsWhereItsRouterDoes(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var d dependency
		var log bytes.Buffer
		d.down.Store(true)
		r := g.Router(warren.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		r.Handle(g.Queue, &d, warren.With(middleware.Breaker(middleware.BreakerPolicy{Failures: 1})))
		stop := rabbittest.Run(t, r)
		g.Send("a")
		time.Sleep(time.Second)
		d.down.Store(false)
		d.done.Await(t, 1)
		rabbittest.Must(t, stop())
		for _, want := range []string{"circuit breaker opened", "circuit breaker closed"} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log lacks %q:\n%s", want, &log)
			}
		}
	})
}

// With the defaults, bad messages use up their attempts and good ones do not wait.
func TestBreakerStaysClosedForAFewBadMessages(t *testing.T) {
	for route, mount := range breakerRoutes {
		t.Run(route, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := routetest.Memory(t, topology.Queue{})
				var d dependency
				policy := middleware.BreakerPolicy{Cooldown: 24 * time.Hour}
				if route == "ordered" {
					policy.Ping = d.Ping
				}
				r := g.Router()
				r.Use(middleware.Standard()...)
				r.Use(middleware.Breaker(policy))
				mount(r, g.Queue, &d)
				g.Send(append([]string{"bad1", "bad2"}, routetest.Numbers(20)...)...)
				rabbittest.Run(t, r)
				time.Sleep(time.Minute)
				for _, m := range g.Dead(2) {
					if n := m.Headers[broker.HeaderFailedAttempts]; n != int64(5) {
						t.Errorf("%s had %v attempts", m.Body, n)
					}
				}
				g.Send("later")
				d.done.Await(t, 21)
			})
		})
	}
}

func TestBreakerWithPingDeadLettersALoneBadMessage(t *testing.T) {
	onFakeClock(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var d dependency
		g.Send("bad")
		rabbittest.Run(t, breakerRouter(g, "one at a time", &d, middleware.BreakerPolicy{Ping: d.Ping}))
		g.Dead(1)
		if calls := d.calls.Load(); calls != 1 {
			t.Errorf("%d calls, want 1", calls)
		}
	})
}

func TestBreakerDoesNotHoldUpShutdown(t *testing.T) {
	for route := range breakerRoutes {
		t.Run(route, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := routetest.Memory(t, topology.Queue{})
				var d dependency
				d.down.Store(true)
				g.Send(routetest.Numbers(20)...)
				stop := rabbittest.Run(t, breakerRouter(g, route, &d, middleware.BreakerPolicy{Cooldown: time.Hour}))
				time.Sleep(10 * time.Second)
				start := time.Now()
				rabbittest.Must(t, stop())
				if took := time.Since(start); took > 0 {
					t.Errorf("shutdown took %v", took)
				}
				g.Left(20, 0)
			})
		})
	}
}

func TestBreakerLeavesOtherOutcomesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := middleware.Breaker(middleware.BreakerPolicy{Failures: 1, If: func(err error) bool { return errors.Is(err, io.EOF) }})
		try := func(f func() error) warrentest.Result {
			return warrentest.Handle(t, warren.HandlerFunc(func(context.Context, *warren.Message) error { return f() }), &warren.Message{}, breaker)
		}
		if got := try(func() error { return io.EOF }); got.Action != warren.ActionRequeue {
			t.Fatalf("the failure that opens it: %v", got.Action)
		}
		// Each of these is a probe, and ends its turn with no verdict.
		start := time.Now()
		for _, err := range []error{io.ErrClosedPipe, warren.Permanent(io.EOF), warren.Discard(io.EOF), warren.RetryAfter(io.EOF, time.Hour), warren.Throttle(io.EOF, time.Hour)} {
			if got := try(func() error { return err }); got.Action != warren.OutcomeOf(err).Action {
				t.Errorf("%v became %v", warren.OutcomeOf(err).Action, got.Action)
			}
		}
		if got := try(func() error { panic("oops") }); got.Action != warren.ActionDeadLetter {
			t.Errorf("a panic became %v", got.Action)
		}
		rabbittest.Must(t, try(func() error { return nil }).Err)
		if took := time.Since(start).Round(time.Second); took != 5*time.Second {
			t.Errorf("it closed after %v, want one cooldown", took)
		}
	})
}

func TestBreakerThatCannotWorkFailsAtTheStart(t *testing.T) {
	var d dependency
	order := warren.OrderBy(func(m *warren.Message) string { return m.ID })
	with := func(p middleware.BreakerPolicy) warren.RouteOption { return warren.With(middleware.Breaker(p)) }
	for want, mount := range map[string]func(*warren.Router){
		"is negative":                  func(r *warren.Router) { r.Handle("q", &d, with(middleware.BreakerPolicy{Cooldown: -1})) },
		"with OrderBy it needs a Ping": func(r *warren.Router) { r.Handle("q", &d, with(middleware.BreakerPolicy{}), order) },
		"with Prefetch(1)":             func(r *warren.Router) { r.Handle("q", &d, with(middleware.BreakerPolicy{}), warren.Prefetch(1)) },
		"cannot keep OrderBy on batches": func(r *warren.Router) {
			r.HandleBatch("q", warren.Batch{Size: 2, Wait: time.Second}, d.handleBatch, with(middleware.BreakerPolicy{Ping: d.Ping}), order)
		},
	} {
		r := routetest.Memory(t, topology.Queue{Type: topology.Classic}).Router()
		mount(r)
		routetest.Refused(t, r, want)
	}
}

func BenchmarkGuards(b *testing.B) {
	for name, mw := range map[string]warren.Middleware{
		"breaker":    middleware.Breaker(middleware.BreakerPolicy{}),
		"rate limit": middleware.RateLimit(rate.NewLimiter(1e9, 1e9)),
		"timeout":    middleware.Timeout(time.Minute),
	} {
		b.Run(name, func(b *testing.B) {
			h, m := mw(warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil })), &warren.Message{}
			for b.Loop() {
				_ = h.Handle(b.Context(), m)
			}
		})
	}
}
