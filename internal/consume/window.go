package consume

import (
	"math"
	"time"
)

// The window is how many deliveries a route holds unacknowledged. If it is too
// small, workers wait on the network. If it is too large, other instances starve,
// the consumer timeout passes, and memory fills.
const (
	horizon      = 100 * time.Millisecond // the work to hold beyond what is running
	windowBytes  = 32 << 20               // and the most memory for that
	fixedWindow  = 64                     // where it cannot change, unless the route needs more
	maxGrowth    = 32                     // in one step, so that one quick message cannot open it wide
	measureEvery = 250 * time.Millisecond

	// Some providers close a connection that holds more than maxHeld deliveries. The
	// busy routes share sharedWindow, which leaves room for the old window during a change.
	maxHeld, sharedWindow = 1000, 960

	// Messages that are waiting out a pause get this much extra room. So do those
	// behind a failed message of their key, so that other keys go on.
	maxSpare, maxSpareForKeys = 64, 8_000

	// An ordered route that holds this many takes no more than one at a time. What it
	// moves to its holding queue leaves the window, which would otherwise fill again.
	maxOrderedBacklog = 16_000
)

// window measures a route's work, and says how much the route should hold.
type window struct {
	floor   int // the least that keeps every worker supplied
	workers int
	fixed   int // 0 if the window tunes itself
	current int // as last seen

	// cautious sizes a fixed window by time too. It is set when messages have waited too long.
	cautious bool

	perMessage time.Duration // 0 until it is known
	bodySize   int64
	blocked    int // jobs that wait for a failed or slow one of their key

	// These are the deliveries that have finished since the last measurement.
	began time.Time
	count int
	spent time.Duration
}

func newWindow(c *Config) window {
	w := window{fixed: c.Prefetch, workers: c.Concurrency, floor: c.Concurrency * max(c.Batch.Size, 1)}
	if c.ordered() && c.Batch.Size == 0 && c.Prefetch == 0 {
		// This leaves room to reach past a busy key. The routes of a pool share their workers, and so that room.
		w.floor = max(min(8*w.floor, sharedWindow/max(c.Pool.routes, 1)), w.floor)
	}
	if c.Prefetch == 0 && !c.resizable() {
		w.fixed = min(max(fixedWindow, 2*w.floor), math.MaxUint16)
	}
	return w
}

// spare is how many deliveries may wait out a pause before they hold up others.
func (w *window) spare() int {
	if w.fixed > 0 {
		return min(w.fixed, maxSpare)
	}
	return maxSpare
}

// distrust forgets the measured pace, which messages that wait have shown to be wrong.
func (w *window) distrust() {
	w.cautious, w.perMessage, w.count, w.spent = true, 0, 0, 0
}

// size is the sizing rule. The route has spare messages that no worker can take,
// and may use this much memory and this share of the deliveries of its connection.
func (w *window) size(spare int, memory int64, share int) int {
	var ahead int64
	if w.perMessage > 0 {
		ahead = min(int64(w.workers)*int64(horizon)/int64(w.perMessage), math.MaxUint16)
	}
	body := w.bodySize + overhead
	n := int64(w.fixed)
	switch {
	case w.fixed == 0:
		ahead = min(ahead, windowBytes/body, int64(max(share-w.floor, w.floor)))
		n = int64(w.floor+spare) + ahead
	case w.cautious:
		n = min(n, int64(w.floor)+10*ahead)
	}
	// Half of the memory is left for the other routes, and for the old window during a change.
	return int(max(min(n, memory/2/body, math.MaxUint16), 1))
}

// wantedWindow applies the sizing rule. The caller holds the lock.
func (r *Route) wantedWindow() (want, spare int) {
	w, shared := r.window, r.config.Shared
	spare = min(2*(len(r.backlog.sleeping)+r.tally.settling), maxSpare) + min(2*w.blocked, maxSpareForKeys)
	if r.tally.requeues > 8 { // while every message is being requeued, more of them would not help
		w.perMessage = 0
	}
	memory := shared.memoryLeft() + r.tally.bytes
	if r.config.ordered() && (r.backlog.size >= maxOrderedBacklog || r.tally.parts == 0 && r.tally.bytes > memory/4*3) {
		return 1, 0
	}
	return w.size(spare, memory, sharedWindow/int(max(shared.busyRoutes.Load(), 1))), spare
}

// roomInMemory returns how many more deliveries fit beside the messages that are
// running or waiting. A route may always hold one. The caller holds the lock.
func (r *Route) roomInMemory() int {
	fit := min(r.config.Shared.memoryLeft()/(r.window.bodySize+overhead), math.MaxUint16)
	if r.tally.bytes == 0 {
		fit = max(fit, 1)
	}
	return int(fit)
}

// measure records a worker's task, and from time to time resizes the window. The
// caller holds the lock.
func (r *Route) measure(by *worker, now time.Time) {
	w, failed := &r.window, false
	if by.sub != r.sub || by.suspect {
		return
	}
	w.spent += now.Sub(by.since)
	for i, j := range by.jobs {
		if failed = failed || by.results[i].err != nil; !j.part || j.receipt == nil || j.receipt.jobs <= len(by.jobs)-i {
			w.count++ // the window counts deliveries, not parts
		}
	}
	turnedOver := w.count >= w.current
	if w.count > 0 && (turnedOver || now.Sub(w.began) >= measureEvery) {
		perMessage := max(w.spent/time.Duration(w.count), 1)
		if w.perMessage > 0 {
			perMessage = (w.perMessage + perMessage) / 2
		}
		w.perMessage, w.began, w.count, w.spent = perMessage, now, 0, 0
		r.resize(turnedOver)
	} else if failed {
		r.resize(false)
	}
}

// resize changes the window if it is far from what it should be. It grows beyond
// what waiting messages need only if it has turned over. The caller holds the lock.
func (r *Route) resize(turnedOver bool) {
	s, w := r.sub, &r.window
	if r.status.State != Consuming || s.probing || s.overflowed() || !r.config.resizable() {
		return
	}
	if w.current = s.main.Window(); w.current == 0 {
		return // it is suspended, and the supervisor resumes it
	}
	want, spare := r.wantedWindow()
	needed := min(want, w.floor+spare)
	step := want // how far it may grow at once
	if w.fixed == 0 {
		step = max(min(want, maxGrowth*w.current, max(maxHeld-w.current, 2*w.floor)), needed)
	}
	switch {
	case turnedOver && (2*step >= 3*w.current || step == w.fixed):
		s.main.Resize(step)
	case w.fixed == 0 && 2*want <= w.current, 4*want <= w.current:
		// An ordered route keeps no other from working, and each change is a risk to it: see takeOver.
		if !r.config.ordered() || w.current > maxHeld || want < w.floor {
			s.main.Resize(want)
		}
	case w.current < min(needed, w.floor+spare/2):
		s.main.Resize(needed)
	}
}

// countBlocked updates how many jobs wait behind a failed job of their key, or
// behind a slow one while workers are idle. The caller holds the lock.
func (r *Route) countBlocked(now time.Time) {
	failed, slow := 0, 0
	for _, j := range r.backlog.sleeping {
		if j.line != nil {
			failed += len(j.line.waiting)
		}
	}
	for _, w := range r.workers {
		if len(w.jobs) > 0 && w.jobs[0].line != nil && now.Sub(w.since) > time.Second && r.busy < r.config.Concurrency {
			slow += len(w.jobs[0].line.waiting)
		}
	}
	r.window.blocked = failed + min(slow, sharedWindow/2)
}
