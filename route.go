package warren

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// After the drain timeout, handlers have cancelGrace to return. After the
// handlers, the broker has settleGrace to take their copies and acknowledgements.
const (
	cancelGrace = 2 * time.Second
	settleGrace = 3 * time.Second
)

// To consume from a quorum queue that is half deleted or half made ends the
// connection, and so interrupts every route.
const deletionTakes, startTries = 500 * time.Millisecond, 5

// route is one queue and its handler. Its workers live as long as it does,
// while subscriptions come and go, so concurrency and per-key order hold across
// a reconnection.
type route struct {
	routeConfig
	router  *Router
	id      string
	site    string // where it was registered
	handler Handler
	batch   *Batch

	// Set before it runs.
	info     RouteInfo
	chain    Handler
	maxHold  time.Duration
	log      *slog.Logger
	stopping context.Context // ends when shutdown begins
	life     context.Context // ends when shutdown is over

	working sync.WaitGroup // workers
	tasks   sync.WaitGroup // goroutines that settle
	copying chan struct{}  // held to try a failed copy again

	mu       sync.Mutex // guards all below, routeConfig.paused, and the subscriptions
	work     sync.Cond  // a worker may have something to do
	changed  sync.Cond  // what run waits for may have happened
	workers  []*worker
	backlog  backlog
	tuner    tuner
	sub      *subscription // nil between subscriptions
	busy     int           // workers
	alone    *job          // a suspect that is running: nothing else may while it is held
	ended    bool
	streak   int // messages given back since the last success
	stuck    int // copies that the broker is refusing
	status   RouteHealth
	pausedAt time.Time
}

func newRoute(r *Router, id string, h Handler, b *Batch, opts []RouteOption) *route {
	rt := &route{router: r, id: id, handler: h, batch: b, copying: make(chan struct{}, 1)}
	rt.concurrency, rt.work.L, rt.changed.L = 1, &rt.mu, &rt.mu
	for _, opt := range opts {
		opt(&rt.routeConfig)
	}
	rt.status = RouteHealth{ID: id, State: RouteStarting, Since: time.Now()}
	rt.pausedAt = rt.status.Since
	return rt
}

// wire checks the route and builds its chain.
func (rt *route) wire(plan *topology.Plan, outer []Middleware) (errs []error) {
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	queue, known := plan.Queue(rt.id)
	rt.info = RouteInfo{Queue: queue, Concurrency: rt.concurrency, Prefetch: rt.prefetch, Ordered: rt.key != nil}
	if b := rt.batch; b != nil {
		rt.info.BatchSize = b.Size
		check(b.Size > 0 && b.Wait > 0, "a batch needs a positive Size and Wait")
		check(rt.key == nil || rt.concurrency == 1, "concurrent batches cannot keep OrderBy; with Concurrency(1) they are in queue order")
	}
	need := rt.concurrency * max(rt.info.BatchSize, 1)
	check(known, "the topology has no queue with this id")
	check(queue.Type != "stream", "the queue is a stream, which Warren declares but cannot consume")
	check(rt.handler != nil, "the handler is nil")
	check(rt.concurrency > 0, "Concurrency must be at least 1")
	check(max(need, rt.prefetch) <= math.MaxUint16, "it would hold more than %d messages, the broker's limit", math.MaxUint16)
	check(rt.prefetch == 0 || rt.prefetch >= need, "Prefetch(%d) is below the %d messages it handles at once", rt.prefetch, need)
	if len(errs) > 0 {
		return errs
	}

	vet := func(h Handler) Handler {
		if c, ok := h.(RouteChecker); ok {
			err := c.CheckRoute(rt.info)
			check(err == nil, "%w", err)
		}
		return h
	}
	rt.chain = failFlawed(vet(rt.handler))
	for _, mw := range slices.Backward(slices.Concat(outer, rt.middleware)) {
		if check(mw != nil, "a middleware is nil"); mw != nil {
			rt.chain = vet(mw(rt.chain))
		}
	}
	rt.log, rt.maxHold = rt.router.log.With("queue", queue.Name), maxHold(queue)
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.status.Queue, rt.tuner = queue.Name, newTuner(rt.info, rt.prefetch)
	if rt.key != nil && rt.batch == nil {
		rt.backlog.keys = map[string][]*job{}
	}
	return errs
}

// run consumes until ctx ends, and calls started once it first does.
func (rt *route) run(ctx context.Context, started func()) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	rt.stopping, rt.life = ctx, life
	for range rt.concurrency {
		w := &worker{route: rt}
		rt.locked(func() { rt.workers = append(rt.workers, w) })
		rt.working.Go(w.run)
	}
	err := rt.consume(ctx, started)
	stuck := rt.drain()
	end()
	if stuck == nil { // otherwise they cannot be waited for, and the error says so
		rt.working.Wait()
	}
	rt.locked(func() { rt.ended = true })
	rt.tasks.Wait()
	rt.setState(RouteStopped, nil)
	return errors.Join(err, stuck)
}

// consume replaces each subscription that ends. It leaves the last to drain.
func (rt *route) consume(ctx context.Context, started func()) error {
	pauses, first, missing := wait.Backoff(25*time.Millisecond, time.Second), true, false
	for tries := 1; ; tries++ {
		// Messages taken while every worker is still busy would only sit here.
		if !rt.await(ctx, func() bool { return rt.busy < rt.concurrency && (!rt.paused || first) }) {
			return nil
		}
		if rt.isPaused() {
			started()
			first = false
			continue
		}
		s, err := rt.subscribe(ctx, missing)
		began := time.Now()
		if err == nil {
			started()
			first = false
			err = s.serve(ctx)
		}
		switch missing = errors.Is(err, topology.ErrNotFound); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			continue // paused, or starting afresh
		case first && tries < startTries: // another instance may be halfway through making the queue
			wait.Sleep(ctx, pauses.NextBackOff())
			continue
		case first || errors.Is(err, broker.ErrClosed) && s == nil:
			return fmt.Errorf("route %q: %w", rt.id, err)
		}
		if rt.setState(RouteReconnecting, err); missing {
			wait.Sleep(ctx, deletionTakes)
		}
		rt.router.reconciler.SweepSoon()
		if s != nil && time.Since(began) > 200*time.Millisecond {
			pauses.Reset()
		}
		wait.Sleep(ctx, pauses.NextBackOff())
	}
}

// drain winds down the last subscription and lets the workers go. It returns an
// error if a handler will not return.
func (rt *route) drain() (stuck error) {
	var s *subscription
	rt.locked(func() { s = rt.sub })
	if s != nil {
		s.stopIntake()
	}
	idle := func() bool { return rt.busy == 0 && rt.backlog.size == 0 }
	if !rt.awaitFor(rt.router.drainTimeout, idle) {
		rt.log.Warn("warren: the drain timeout has passed; cancelling handlers")
		rt.locked(func() {
			rt.backlog.remove(func(*job) bool { return true })
			for _, w := range rt.workers {
				w.interrupt(ErrDrainTimeout)
			}
		})
		if !rt.awaitFor(cancelGrace, idle) {
			stuck = fmt.Errorf("route %q: a handler is still running %v after its context was cancelled", rt.id, cancelGrace)
		}
	}
	rt.locked(func() {
		rt.backlog.closed = true
		rt.work.Broadcast()
	})
	ctx, cancel := context.WithTimeout(rt.life, settleGrace)
	defer cancel()
	rt.await(ctx, func() bool { return rt.backlog.settling == 0 })
	if s != nil {
		s.close()
	}
	return stuck
}

func (rt *route) setPaused(paused bool) {
	rt.locked(func() {
		if rt.paused != paused {
			rt.paused, rt.pausedAt = paused, time.Now()
		}
		rt.work.Broadcast()
		rt.changed.Broadcast()
	})
}

func (rt *route) isPaused() bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.paused
}

func (rt *route) locked(f func()) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	f()
}

// await reports whether cond, which is called under the lock, came true before ctx ended.
func (rt *route) await(ctx context.Context, cond func() bool) bool {
	defer context.AfterFunc(ctx, func() { rt.locked(rt.changed.Broadcast) })()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for ctx.Err() == nil && !cond() {
		rt.changed.Wait()
	}
	return ctx.Err() == nil
}

func (rt *route) awaitFor(d time.Duration, cond func() bool) (met bool) {
	ctx, cancel := context.WithTimeout(rt.life, d)
	defer cancel()
	rt.await(ctx, cond)
	rt.locked(func() { met = cond() })
	return met
}
