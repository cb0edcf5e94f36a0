package warren

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/reconcile"
	"github.com/warren/warren/topology"
)

// Router binds handlers to queues and runs them. Set it up, then call
// [Router.Run] once. Its methods are safe to call from several goroutines.
type Router struct {
	broker       broker.Broker
	config       topology.Config
	logger       *slog.Logger
	drainTimeout time.Duration
	memoryLimit  int64
	defaults     []RouteOption

	plan             *topology.Plan // of config; set by Run
	reconciler       *reconcile.Reconciler
	shared           *consume.Shared
	allowedExchanges sync.Map      // those to which the broker lets routes send copies
	replanning       chan struct{} // held while the reconciler is given a new plan
	retries          atomic.Bool   // some route has retries, or the lack has been warned of
	taskReports      taskReports
	goroutines       sync.WaitGroup
	ready, stopped   chan struct{}

	mu         sync.Mutex
	middleware []Middleware
	routes     []*route // an element is never overwritten
	tasks      []func(context.Context) error
	running    context.Context // set by Run, and ends when shutdown begins
	shutDown   context.CancelFunc
	failures   []error
}

// NewRouter returns a router that declares c on b and consumes from it.
func NewRouter(b broker.Broker, c topology.Config, opts ...Option) *Router {
	r := &Router{
		broker: b, config: c, drainTimeout: 20 * time.Second, reconciler: reconcile.New(b),
		replanning: make(chan struct{}, 1), ready: make(chan struct{}), stopped: make(chan struct{}),
	}
	for _, opt := range opts {
		opt(r)
	}
	r.shared = consume.NewShared(r.reconciler, r.memoryLimit)
	return r
}

// Use adds middleware to every route. The first is outermost.
func (r *Router) Use(mw ...Middleware) {
	r.setUp(func() { r.middleware = append(r.middleware, mw...) })
}

// Handle binds h to the queue with the given id. [Router.Run] reports mistakes.
func (r *Router) Handle(queueID string, h Handler, opts ...RouteOption) {
	r.register(r.newRoute(queueID, h, opts))
}

// HandleFunc is [Router.Handle] for a function.
func (r *Router) HandleFunc(queueID string, f func(context.Context, *Message) error, opts ...RouteOption) {
	var h Handler
	if f != nil {
		h = HandlerFunc(f)
	}
	r.register(r.newRoute(queueID, h, opts))
}

func (r *Router) register(rt *route) { r.setUp(func() { r.routes = append(r.routes, rt) }) }

// Go has [Router.Run] call task on a goroutine of its own once the router is
// ready, and wait for it. The task must return when its context ends, which is
// when shutdown begins. An error shuts the router down and is returned by Run,
// unless it is the context's own. One that wraps or joins that is logged.
func (r *Router) Go(task func(ctx context.Context) error) {
	reporting := func(ctx context.Context) error { return task(context.WithValue(ctx, taskReportsKey{}, &r.taskReports)) }
	r.setUp(func() { r.tasks = append(r.tasks, reporting) })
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
	if r.running != nil {
		panic("warren: middleware and handlers must be added before Run; afterwards use Add")
	}
	change()
}

// Ready returns a channel that is closed once everything is declared and
// every route is consuming, paused or in standby. It stays open if [Router.Run] fails first.
func (r *Router) Ready() <-chan struct{} { return r.ready }

// Pause stops a route from starting new messages. Running handlers finish, and
// what was prefetched goes back to the queue. It does not wait for them, so a
// handler may call it.
func (r *Router) Pause(queueID string) error { return r.setPaused(queueID, true) }

// Resume undoes [Router.Pause].
func (r *Router) Resume(queueID string) error { return r.setPaused(queueID, false) }

func (r *Router) setPaused(queueID string, paused bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	rt, err := r.find(queueID)
	if err != nil {
		return err
	}
	if rt.paused = paused; rt.engine != nil {
		rt.engine.SetPaused(paused)
	}
	return nil
}

// find returns the route with the given id. The caller holds the lock.
func (r *Router) find(queueID string) (*route, error) {
	for _, rt := range r.routes {
		if rt.id == queueID {
			return rt, nil
		}
	}
	return nil, fmt.Errorf("no route has the queue id %q", queueID)
}

func (r *Router) presentRoutes() []*route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.routes
}
