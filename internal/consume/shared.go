package consume

import (
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/reconcile"
)

const defaultMemoryLimit = 256 << 20

// Shared is what all the routes of one router have in common.
type Shared struct {
	reconciler *reconcile.Reconciler

	memoryLimit int64
	memoryUsed  atomic.Int64
	busyRoutes  atomic.Int64 // those that are receiving messages

	// A crash counts against the suspects of every route, so routes take turns to run theirs.
	turnMu    sync.Mutex
	turnOwner *Route
	turnEnds  time.Time
}

// NewShared returns the shared part of routes that together hold at most
// memoryLimit bytes of messages. With 0 that is a quarter of GOMEMLIMIT, which
// leaves room for copies and garbage, or a constant if none is set.
func NewShared(reconciler *reconcile.Reconciler, memoryLimit int64) *Shared {
	if memoryLimit == 0 {
		memoryLimit = defaultMemoryLimit
		if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
			memoryLimit = limit / 4
		}
	}
	return &Shared{reconciler: reconciler, memoryLimit: memoryLimit}
}

// memoryLeft is negative when the routes hold more than the limit.
func (s *Shared) memoryLeft() int64 { return s.memoryLimit - s.memoryUsed.Load() }

// claimTurn reports whether it is r's turn to run suspects, from now for d.
func (s *Shared) claimTurn(r *Route, now time.Time, d time.Duration) bool {
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	if s.turnOwner == r || !now.Before(s.turnEnds) {
		s.turnOwner, s.turnEnds = r, now.Add(d)
	}
	return s.turnOwner == r
}

// Pool is the right to call a handler, which several routes can share. They then
// have one limit on concurrency, and a throttle holds them all.
type Pool struct {
	slots     chan struct{} // nil if one route has the pool to itself
	routes    int
	throttled atomic.Pointer[throttle]
}

type throttle struct {
	since, until time.Time
	cause        string
}

// NewPool returns a pool for a number of routes, which make at most concurrency calls at once.
func NewPool(routes, concurrency int) *Pool {
	return &Pool{routes: routes, slots: make(chan struct{}, concurrency)}
}

// throttle returns the throttle that is in force, or nil.
func (p *Pool) throttle(now time.Time) *throttle {
	if t := p.throttled.Load(); t != nil && now.Before(t.until) {
		return t
	}
	return nil
}

// impose puts t in force, unless a longer throttle is.
func (p *Pool) impose(t *throttle) {
	for {
		old := p.throttled.Load()
		if old != nil && old.until.After(t.until) || p.throttled.CompareAndSwap(old, t) {
			return
		}
	}
}
