package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/semaphore"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/text"
)

const (
	maxHold       = 30 * time.Second // of one message: half the shortest consumer timeout that RabbitMQ supports
	pingTimeout   = 5 * time.Second
	maxRemembered = 1 << 16 // failed messages: more than a route can hold
)

var (
	errBreakerOpen = errors.New("the circuit breaker is open")
	errNoVerdict   = errors.New("says nothing of the dependency")
)

// BreakerPolicy configures a [Breaker]. The zero value opens after five failures
// in a row, and then probes every five seconds.
type BreakerPolicy struct {
	Name     string        // of the dependency, for the log and metrics; default "default"
	Failures int           // in a row, that open it; a batch counts as one
	Cooldown time.Duration // between probes

	// If picks the errors that may mean the dependency is down. The default is
	// all. An error that names its outcome, as warren.Permanent does, never means that.
	If func(error) bool

	// Ping, such as a sql.DB's PingContext, is called after a failure and has five
	// seconds to answer. If it returns nil, the failure is the message's own.
	// Without it, a failure is the message's own once it has failed both before
	// and after another's success. Routes with warren.OrderBy need it.
	Ping func(context.Context) error
}

// Breaker holds the queue while a dependency is down, and lets one message
// through now and then as a probe. A failure that is not the message's own
// becomes [warren.Requeue], so an outage uses up no attempts.
//
// Add it after [Standard]. The routes that are given one Breaker open and close
// together, so make one for each dependency.
func Breaker(p BreakerPolicy) warren.Middleware {
	p.Name, p.Failures, p.Cooldown = cmp.Or(p.Name, "default"), cmp.Or(p.Failures, 5), cmp.Or(p.Cooldown, 5*time.Second)
	b := &breaker{
		BreakerPolicy: p, nextProbe: make(chan struct{}, 1), callEnded: make(chan struct{}, 1), pinging: semaphore.NewWeighted(1),
		seed: maphash.MakeSeed(), failed: map[uint64]int64{},
	}
	b.open = instrument(Telemetry{}.meter().Int64UpDownCounter("warren.breaker.open",
		metric.WithDescription("1 while a circuit breaker is open or probing.")))
	b.open.Add(context.Background(), 0, b.label())
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:       p.Cooldown,
		ReadyToTrip:   func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= p.Failures },
		IsExcluded:    func(err error) bool { return errors.Is(err, errNoVerdict) },
		OnStateChange: b.announce,
	})
	return checked(b.checkRoute, b.handle)
}

type breaker struct {
	BreakerPolicy
	nextProbe chan struct{} // held by the message that waits to probe; the others queue behind it
	callEnded chan struct{} // wakes that message when a call ends
	seed      maphash.Seed
	open      metric.Int64UpDownCounter

	mu      sync.Mutex
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	cause   error // of the last failure
	opened  time.Time
	search  search
	log     *slog.Logger // of the route whose call ended last

	// Times are ticks of the clock, which counts the starts and ends of calls.
	clock   int64
	worked  int64            // when the dependency was last known to work
	counted int64            // when the circuit was last given a verdict
	failed  map[uint64]int64 // by message, when the last call that failed began

	pinging *semaphore.Weighted // guards the two below
	pinged  time.Time           // when the last Ping began
	pingErr error
}

// call is one message's passage through the breaker.
type call struct {
	began  int64
	probe  bool
	batch  bool
	log    *slog.Logger
	report func(error)
}

func (b *breaker) checkRoute(route warren.RouteInfo) error {
	switch {
	case b.Failures < 0 || b.Cooldown < 0:
		return fmt.Errorf("breaker %q: Failures or Cooldown is negative", b.Name)
	case route.Ordered && route.BatchSize > 0:
		return fmt.Errorf("breaker %q: it probes with single messages, so it cannot keep OrderBy on batches", b.Name)
	case route.Ordered && b.Ping == nil:
		return fmt.Errorf("breaker %q: with OrderBy it needs a Ping, as a bad message that holds up all behind it looks like an outage", b.Name)
	case route.Prefetch == 1 && b.Ping == nil && (route.Queue.DeliveryLimit == 0 || route.Queue.DeadLetter == nil):
		// Elsewhere a message that keeps coming back is moved to the end of its queue.
		return fmt.Errorf("breaker %q: with Prefetch(1) on this queue it needs a Ping, as no message could pass a bad one", b.Name)
	}
	return nil
}

func (b *breaker) handle(ctx context.Context, m *warren.Message, next warren.Handler) error {
	c, ok := b.admit(ctx, m)
	if !ok {
		return warren.Requeue(errBreakerOpen)
	}
	judged := false
	defer func() {
		if !judged { // after a panic too, or a probe would never end
			b.mu.Lock()
			defer b.mu.Unlock()
			b.end(c, errNoVerdict)
		}
	}()
	err := next.Handle(ctx, m)
	if err != nil && (cutShort(ctx) || !b.mayBeOutage(err)) {
		return err
	}
	works := err == nil || b.Ping != nil && b.ping(ctx) == nil
	judged = true
	if works {
		b.succeed(c, m)
	} else if !b.fail(c, m, err) {
		return warren.Requeue(err)
	}
	return err
}

func (b *breaker) mayBeOutage(err error) bool {
	o := warren.OutcomeOf(err)
	_, panicked := errors.AsType[*warren.PanicError](err) // as a batch's panic arrives
	return o.Action == warren.ActionDeadLetter && !o.Permanent && !panicked && (b.If == nil || b.If(err))
}

// admit waits until the circuit is closed or this message may probe. It reports
// false if the message should be requeued instead.
func (b *breaker) admit(ctx context.Context, m *warren.Message) (call, bool) {
	route, _ := warren.RouteFrom(ctx)
	if c, ok := b.enter(route, false); ok {
		return c, true
	}
	ctx, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()
	select {
	case b.nextProbe <- struct{}{}:
		defer func() { <-b.nextProbe }()
	case <-warren.Stopping(ctx):
		return call{}, false
	case <-ctx.Done():
		return call{}, false
	}
	for !b.passOver(m) {
		cooled := b.cooled()
		if c, ok := b.enter(route, true); ok {
			return c, true
		}
		select {
		case <-cooled:
		case <-b.callEnded:
		case <-warren.Stopping(ctx):
			return call{}, false
		case <-ctx.Done():
			return call{}, false
		}
	}
	return call{}, false
}

// passOver reports whether m should make way for a better probe. The search for
// one delays a probe by at most a cooldown.
func (b *breaker) passOver(m *warren.Message) bool {
	id := b.identify(m)
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.circuit.State()
	_, failedBefore := b.failed[id]
	return state != gobreaker.StateClosed && time.Since(b.opened) < 2*b.Cooldown &&
		b.search.passOver(id, failedBefore, state == gobreaker.StateOpen)
}

// cooled signals the end of the cooldown, if one is running.
func (b *breaker) cooled() <-chan time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.circuit.State() != gobreaker.StateOpen {
		return nil
	}
	return time.After(time.Until(b.opened.Add(b.Cooldown)) + time.Millisecond)
}

func (b *breaker) enter(route warren.RouteInfo, mayProbe bool) (call, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	probe := b.circuit.State() != gobreaker.StateClosed
	if probe && !mayProbe {
		return call{}, false
	}
	report, err := b.circuit.Allow()
	b.clock++
	return call{b.clock, probe, route.BatchSize > 0, route.Logger, report}, err == nil
}

// end gives the circuit its verdict on c. The caller holds b.mu.
func (b *breaker) end(c call, verdict error) {
	b.log = cmp.Or(c.log, slog.Default())
	c.report(verdict)
	select {
	case b.callEnded <- struct{}{}:
	default:
	}
}

func (b *breaker) succeed(c call, m *warren.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clock++
	// A slow call may have got through just before an outage, so it vouches only
	// for its start. The messages of a batch were handled together.
	if b.worked, b.counted = max(b.worked, c.began), b.clock; c.batch {
		b.worked = b.clock
	}
	b.end(c, nil)
	if b.search.excuses+b.search.unearned > 0 {
		_, failedBefore := b.failed[b.identify(m)]
		b.search.succeeded(failedBefore)
	}
}

// identify returns what a message has in common with its copies.
func (b *breaker) identify(m *warren.Message) uint64 {
	return maphash.String(b.seed, m.ID) ^ maphash.Bytes(b.seed, m.Body)<<1
}

// fail records a failure, and reports whether it is the message's own.
func (b *breaker) fail(c call, m *warren.Message, err error) (own bool) {
	id := b.identify(m)
	b.mu.Lock()
	defer b.mu.Unlock()
	before, again := b.failed[id]
	if len(b.failed) >= maxRemembered {
		clear(b.failed)
	}
	b.failed[id], b.cause = c.began, err

	// A retry has been found at fault before. Its further attempts say no more of
	// the dependency than the first did, so a few bad messages cannot open the circuit.
	own = b.Ping == nil && (m.Attempt > 1 || again && b.worked > before)
	repeat := own && again && b.worked < before
	sameBatch := c.batch && b.counted > c.began
	if c.probe && b.Ping == nil {
		b.search.probeFailed(id)
	}
	if !c.probe && (repeat || sameBatch || b.search.excuse(id, again)) {
		b.end(c, errNoVerdict)
	} else {
		b.clock++
		b.counted = b.clock
		b.end(c, err)
	}
	return own && b.circuit.State() == gobreaker.StateClosed
}

// ping lets failures that came together share one call of Ping.
func (b *breaker) ping(ctx context.Context) error {
	asked := time.Now()
	ctx = context.WithoutCancel(ctx) // it may have ended with a timeout, which is the failure in question
	_ = b.pinging.Acquire(ctx, 1)    // it fails only if ctx ends
	defer b.pinging.Release(1)
	if !b.pinged.After(asked) {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		b.pinged = time.Now()
		b.pingErr = b.Ping(ctx)
	}
	return b.pingErr
}

// announce is called with b.mu held.
func (b *breaker) announce(_ string, from, to gobreaker.State) {
	if to == gobreaker.StateOpen {
		b.opened = time.Now()
	}
	if from == gobreaker.StateClosed {
		b.search.begin()
		b.open.Add(context.Background(), 1, b.label())
		b.log.Error("warren: circuit breaker opened; holding messages", "breaker", b.Name, "error", text.Cut(fmt.Sprint(b.cause), maxCause))
	} else if to == gobreaker.StateClosed {
		b.search.end(b.Failures)
		b.open.Add(context.Background(), -1, b.label())
		b.log.Info("warren: circuit breaker closed", "breaker", b.Name)
	}
}

func (b *breaker) label() metric.AddOption {
	return metric.WithAttributes(attribute.String("warren.breaker.name", b.Name))
}
