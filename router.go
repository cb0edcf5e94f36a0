package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/reconcile"
	"github.com/warren/warren/topology"
)

// Router binds handlers to queues and runs them. Set it up, then call
// [Router.Run] once. Its methods are safe to call from several goroutines.
type Router struct {
	broker       broker.Broker
	config       topology.Config
	logger       *slog.Logger // as the option gave it
	log          *slog.Logger // set by Run
	drainTimeout time.Duration
	defaults     []RouteOption
	ready        chan struct{}
	reconciler   *reconcile.Reconciler
	quarantine   quarantine

	mu         sync.Mutex
	middleware []Middleware
	routes     []*route
	tasks      []func(context.Context) error
	started    bool
	stopped    bool
}

// NewRouter returns a router that declares c on b and consumes from it.
func NewRouter(b broker.Broker, c topology.Config, opts ...Option) *Router {
	r := &Router{broker: b, config: c, drainTimeout: 20 * time.Second, ready: make(chan struct{})}
	r.reconciler = reconcile.New(b)
	for _, opt := range opts {
		opt(r)
	}
	return r
}

// Use adds middleware to every route. The first is outermost.
func (r *Router) Use(mw ...Middleware) {
	r.setUp(func() { r.middleware = append(r.middleware, mw...) })
}

// Handle binds h to the queue with the given id. [Router.Run] reports mistakes.
func (r *Router) Handle(queueID string, h Handler, opts ...RouteOption) {
	r.add(queueID, h, nil, opts)
}

// HandleFunc is [Router.Handle] for a function.
func (r *Router) HandleFunc(queueID string, f func(context.Context, *Message) error, opts ...RouteOption) {
	var h Handler
	if f != nil {
		h = HandlerFunc(f)
	}
	r.add(queueID, h, nil, opts)
}

func (r *Router) add(queueID string, h Handler, b *Batch, opts []RouteOption) {
	_, file, line, _ := runtime.Caller(2)
	rt := newRoute(r, queueID, h, b, slices.Concat(r.defaults, opts))
	rt.site = fmt.Sprintf("%s:%d", filepath.Base(file), line)
	r.setUp(func() { r.routes = append(r.routes, rt) })
}

// Go has [Router.Run] call task on a goroutine of its own once the router is
// ready, and wait for it. The task must return when its context ends, which is
// when shutdown begins. An error shuts the router down and is returned by Run,
// unless it is the context's own. One that wraps or joins that is logged.
func (r *Router) Go(task func(ctx context.Context) error) {
	r.setUp(func() { r.tasks = append(r.tasks, task) })
}

// Broker returns the broker that the router consumes from.
func (r *Router) Broker() broker.Broker { return r.broker }

// Topology returns the config that the router declares. Treat it as read-only.
func (r *Router) Topology() topology.Config { return r.config }

// Logger returns where the router logs.
func (r *Router) Logger() *slog.Logger { return cmp.Or(r.logger, slog.Default()) }

func (r *Router) setUp(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		panic("warren: middleware and handlers must be added before Run")
	}
	change()
}

// Ready returns a channel that is closed once everything is declared and
// consuming. It stays open if [Router.Run] fails first.
func (r *Router) Ready() <-chan struct{} { return r.ready }

// Run checks the wiring, declares the topology, and consumes until ctx ends.
// A mistake or missing permission fails it at the start. Once it is ready it
// rides out outages, and reports them in the log and [Router.Health].
//
// When ctx ends it takes no new message, lets running handlers finish, settles
// them, and returns nil. After the [DrainTimeout] it cancels their contexts and
// gives their messages back. It returns an error if one keeps running even so.
func (r *Router) Run(ctx context.Context) error {
	r.mu.Lock()
	again := r.started
	r.started = true
	r.mu.Unlock()
	if again {
		return errors.New("warren: Run was called twice")
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.stopped = true
	}()
	r.log = r.Logger()

	plan, err := r.wire()
	if err != nil {
		return err
	}
	if err = plan.Declare(ctx, r.broker); err == nil {
		err = r.checkPaths(ctx)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	return r.serve(ctx, plan)
}

// wire resolves the topology and builds each route's chain.
func (r *Router) wire() (*topology.Plan, error) {
	plan, err := r.config.Resolve()
	if err != nil {
		return nil, err
	}
	var errs []error
	sites := map[string]string{}
	for _, rt := range r.routes {
		if other, taken := sites[rt.id]; taken {
			errs = append(errs, fmt.Errorf("queue %q has two handlers, from %s and %s", rt.id, other, rt.site))
		}
		sites[rt.id] = rt.site
		for _, err := range rt.wire(plan, r.middleware) {
			errs = append(errs, fmt.Errorf("route %q (%s): %w", rt.id, rt.site, err))
		}
	}
	if _, mounted := sites[topology.RequeueID]; plan.Requeue != nil && !mounted {
		errs = append(errs, errors.New("the requeue command is configured but not mounted; call deadletter.Mount"))
	}
	return plan, errors.Join(errs...)
}

// checkPaths finds out now, and not at the first failure, whether the routes
// may send their retries and dead letters.
func (r *Router) checkPaths(ctx context.Context) error {
	var errs []error
	checked := map[string]bool{}
	check := func(rt *route, what, exchange, key string) {
		if checked[exchange] {
			return
		}
		checked[exchange] = true
		// Under an alarm there is no telling, and consuming is what clears it.
		if err := r.broker.CheckPublish(ctx, exchange, key); err != nil && !errors.Is(err, broker.ErrBlocked) {
			errs = append(errs, fmt.Errorf("route %q cannot send %s to exchange %q: %w",
				rt.id, what, cmp.Or(exchange, topology.DefaultExchangeName), err))
		}
	}
	for _, rt := range r.routes {
		q := rt.info.Queue
		if q.DeadLetter != nil {
			check(rt, "dead letters", q.DeadLetter.Exchange, q.DeadLetter.RoutingKey)
		}
		if !q.Delays {
			check(rt, "retries", "", q.Name)
			continue
		}
		for d, failed := topology.DelayStep, len(errs); d <= topology.MaxDelay && len(errs) == failed; d *= 2 {
			exchange, key := topology.DelayRoute(q.Name, d)
			check(rt, "retries", exchange, key)
		}
	}
	return errors.Join(errs...)
}

// serve runs the routes and tasks until ctx ends or one of them fails.
func (r *Router) serve(ctx context.Context, plan *topology.Plan) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer r.observe()()
	r.reconciler.SetPlan(plan)
	var tasks, starting sync.WaitGroup
	errs := make([]error, len(r.routes)+len(r.tasks))
	starting.Add(len(r.routes))
	for i, rt := range r.routes {
		started := sync.OnceFunc(starting.Done)
		tasks.Go(func() {
			errs[i] = rt.run(ctx, started)
			stop()
			started()
		})
	}
	starting.Wait()
	if ctx.Err() == nil {
		close(r.ready)
		r.log.Info("warren: ready", "routes", len(r.routes))
		for i, task := range r.tasks {
			tasks.Go(func() {
				if err := r.runTask(ctx, task); err != nil {
					errs[len(r.routes)+i] = err
					stop()
				}
			})
		}
		r.reconciler.Run(ctx, r.log)
	}
	tasks.Wait()
	return errors.Join(errs...)
}

// runTask returns the task's error, unless shutdown brought it about.
func (r *Router) runTask(ctx context.Context, task func(context.Context) error) error {
	err := task(ctx)
	if err == nil || !errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	if text := err.Error(); text != ctx.Err().Error() && text != context.Cause(ctx).Error() {
		r.log.Info("warren: shutdown cut a task short", "error", err)
	}
	return nil
}

// Pause stops a route from starting new messages. Running handlers finish, and
// what was prefetched goes back to the queue. It does not wait for them, so a
// handler may call it.
func (r *Router) Pause(queueID string) error { return r.setPaused(queueID, true) }

// Resume undoes [Router.Pause].
func (r *Router) Resume(queueID string) error { return r.setPaused(queueID, false) }

func (r *Router) setPaused(queueID string, paused bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rt := range r.routes {
		if rt.id == queueID {
			rt.setPaused(paused)
			return nil
		}
	}
	return fmt.Errorf("no route has the queue id %q", queueID)
}
