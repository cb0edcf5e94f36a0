package consume

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Route consumes one queue. Its workers and backlog last as long as it does,
// while subscriptions come and go, so concurrency and the order of keys hold
// across a reconnection.
type Route struct {
	config Config

	// These are set when Run begins.
	values   context.Context // the parent of every handler's context; it never ends
	shutdown context.Context // ends when shutdown begins
	sending  context.Context // ends when shutdown has no more time for copies

	working  sync.WaitGroup // workers
	settlers sync.WaitGroup // goroutines that send a copy
	watchers sync.WaitGroup // all other goroutines
	changed  chan struct{}  // wakes the supervisor
	resend   chan struct{}  // held while a refused copy is sent again
	retrying chan struct{}  // holds a value for each retry that the broker has not confirmed

	losses atomic.Pointer[losses]

	mu      sync.Mutex
	status  Status
	paused  time.Time     // when the user paused the route, or zero
	sub     *subscription // nil between subscriptions
	backlog backlog
	scheduler
	supervisor
	window window
	tally  tally
}

// tally counts what a route holds.
type tally struct {
	bytes    int64
	parts    int // unpacked messages
	settling int // messages that wait for their copy to be sent
	stuck    int // those of them whose copy the broker refuses
	requeues int // since the last success
}

// New returns a route that has not started.
func New(c Config) *Route {
	c.Origin, c.Pool = cmp.Or(c.Origin, c.Queue.Name), cmp.Or(c.Pool, new(Pool))
	r := &Route{
		config: c, changed: make(chan struct{}, 1), resend: make(chan struct{}, 1), retrying: make(chan struct{}, maxRetrying),
		status: Status{State: Starting, Since: time.Now()}, window: newWindow(&c),
	}
	r.work.L, r.timeout = &r.mu, consumerTimeout(c.Queue)
	if c.ordered() {
		r.backlog.lines = map[string]*line{}
	}
	if c.Paused {
		r.paused = r.status.Since
	}
	return r
}

// Run consumes until ctx ends, and then drains. It calls started once the route
// is consuming, paused or in standby, and fails if it cannot get that far.
func (r *Route) Run(ctx context.Context, started func()) error {
	ctx, beginShutdown := context.WithCancel(ctx)
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()
	r.locked(func() { r.values, r.shutdown, r.sending = context.WithoutCancel(ctx), ctx, sending })
	if !r.config.ordered() && r.config.mayHold() {
		r.watchers.Go(func() { r.recoverHeld(ctx) })
	}
	err := r.supervise(ctx, started)
	beginShutdown()
	return errors.Join(err, r.shutDown(stopSending))
}

// SetPaused stops or resumes the starting of messages. It does not wait.
func (r *Route) SetPaused(paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if paused == r.isPaused() {
		return
	}
	r.paused = time.Time{}
	if paused {
		r.paused = time.Now()
		if r.leaveStandby != nil {
			r.leaveStandby()
		}
	} else if r.status.State == Paused {
		r.setState(Starting)
	}
	r.steer()
	r.notify()
}

func (r *Route) isPaused() bool { return !r.paused.IsZero() }

func (r *Route) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// notify wakes the supervisor.
func (r *Route) notify() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// notifyOfProgress wakes the supervisor if it is waiting for work to finish. The
// caller holds the lock.
func (r *Route) notifyOfProgress() {
	if r.status.State != Consuming || r.window.current == 0 || r.sub.overflowed() {
		r.notify()
	}
}

// await reports whether cond, which is called under the lock, came true before
// ctx ended. Only the supervisor may call it.
func (r *Route) await(ctx context.Context, cond func() bool) (met bool) {
	for {
		if r.locked(func() { met = cond() }); met {
			return true
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
			return false
		}
	}
}

// awaitFor is await with a time limit, which shutdown does not shorten.
func (r *Route) awaitFor(d time.Duration, cond func() bool) bool {
	ctx, cancel := context.WithTimeout(r.values, d)
	defer cancel()
	return r.await(ctx, cond)
}
