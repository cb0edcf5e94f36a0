package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/partition"
	"github.com/warren/warren/topology"
)

// route is one queue and its handler, as the user has registered them.
type route struct {
	routeConfig
	id         string
	site       string // where it was registered
	registered time.Time
	handler    Handler
	batch      *consume.Batch // nil unless it takes batches

	// These are set when it is wired, under the router's lock.
	info   RouteInfo
	engine engine

	plan *topology.Plan // what Add has declared for it, if anything
	stop context.CancelFunc
	done chan struct{} // closed when it has stopped, and err is set
	err  error
}

// engine runs a route: it is a *consume.Route, or a *partition.Route.
type engine interface {
	Run(ctx context.Context, started func()) error
	SetPaused(paused bool)
	Status() consume.Status
}

// newRoute must be called by the method that the user has called.
func (r *Router) newRoute(id string, h Handler, opts []RouteOption) *route {
	_, file, line, _ := runtime.Caller(2)
	rt := &route{id: id, handler: h, site: fmt.Sprintf("%s:%d", filepath.Base(file), line), done: make(chan struct{})}
	rt.concurrency, rt.registered = 1, time.Now()
	for _, opt := range slices.Concat(r.defaults, opts) {
		opt(&rt.routeConfig)
	}
	return rt
}

// wire checks a route against the plan, and builds its chain and its engine.
func (r *Router) wire(rt *route, plan *topology.Plan) error {
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf("route %q (%s): %w", rt.id, rt.site, fmt.Errorf(format, args...)))
		}
	}
	queue, known := plan.Queue(rt.id)
	info := RouteInfo{
		Queue: queue, Concurrency: cmp.Or(queue.Concurrency, rt.concurrency), Prefetch: rt.prefetch, Ordered: rt.key != nil,
		Broker: r.broker, Logger: r.Logger().With("queue", queue.Name), plan: plan, retries: &r.retries,
	}
	if b := rt.batch; b != nil {
		info.BatchSize = b.Size
		check(b.Size > 0 && b.Wait > 0, "a batch needs a positive Size and Wait")
	}
	need := info.Concurrency * max(info.BatchSize, 1)
	check(known, "the topology has no queue with this id")
	check(queue.Type != "stream", "the queue is a stream, which Warren declares but cannot consume")
	check(queue.Partitions == 0 || info.Ordered, "the queue has Partitions, so the route needs OrderBy to give each message its key")
	check(rt.handler != nil, "the handler is nil")
	check(info.Concurrency > 0, "Concurrency must be at least 1")
	check(max(need, rt.prefetch) <= math.MaxUint16, "it would hold more than %d messages, the broker's limit", math.MaxUint16)
	check(rt.prefetch == 0 || rt.prefetch >= need, "Prefetch(%d) is below the %d messages it handles at once", rt.prefetch, need)
	if len(errs) > 0 {
		return errors.Join(errs...)
	}

	vet := func(h Handler) Handler {
		c, ok := h.(RouteChecker)
		if !ok {
			return h
		}
		err := c.CheckRoute(info)
		check(err == nil, "%w", err)
		return HandlerFunc(h.Handle) // so that middleware which checks what it wraps does not repeat that
	}
	chain := failFlawed(vet(rt.handler))
	for _, mw := range slices.Backward(slices.Concat(r.middleware, rt.middleware)) {
		if check(mw != nil, "a middleware is nil"); mw != nil {
			chain = vet(mw(chain))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rt.info, rt.engine = info, r.newEngine(rt, info, chain)
	return errors.Join(errs...)
}

func (r *Router) newEngine(rt *route, info RouteInfo, chain Handler) engine {
	c := consume.Config{
		Broker: r.broker, Log: info.Logger, Shared: r.shared, Queue: info.Queue,
		Concurrency: info.Concurrency, Prefetch: rt.prefetch, DrainTimeout: r.drainTimeout, Paused: rt.paused,
		Handle: chain.Handle, Key: rt.key, Unpack: rt.unpack, Errors: engineErrors{},
	}
	c.Permits = []consume.Permit{func(ctx context.Context, waiting func(string)) (grant consume.Grant, err error) {
		grant.Revoked, grant.Release, err = r.reconciler.Migrations().Await(ctx, info.Queue.Name, waiting)
		return grant, err
	}}
	if rt.batch != nil {
		c.Batch = *rt.batch
	}
	if info.Queue.Partitions > 0 {
		return partition.New(c)
	}
	c.Precondition = partition.NoneInUse(c)
	return consume.New(c)
}

// failFlawed puts the failure to read or unpack a delivery where the handler's
// would be, so that middleware sees it. It also notes a deadline that middleware has set.
func failFlawed(next Handler) Handler {
	return HandlerFunc(func(ctx context.Context, m *Message) error {
		if flaw := consume.Flaw(ctx); flaw != nil {
			return Permanent(flaw)
		}
		return consume.WatchDeadline(ctx, func() error { return next.Handle(ctx, m) })
	})
}

// engineErrors explains the errors of handlers to the engine.
type engineErrors struct{}

func (engineErrors) Requeue(err error) error             { return Requeue(err) }
func (engineErrors) Panic(value any, stack []byte) error { return &PanicError{value, stack} }

func (engineErrors) Outcome(err error) consume.Outcome {
	o := OutcomeOf(err)
	return consume.Outcome{Action: consume.Action(o.Action), Delay: o.Delay, Headers: o.Headers}
}
