package consume

import (
	"context"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	reviewEvery = 250 * time.Millisecond

	// A message that no worker has started after handOverAfter is offered to other
	// instances, so that it has started within about longestLocalWait.
	handOverAfter, longestLocalWait = time.Second, 2 * time.Second
)

// reviews is what the supervisor remembers from one review to the next.
type reviews struct {
	received     int       // deliveries of the subscription, at the last tick
	tickedAt     time.Time // when that was
	activeAt     time.Time // when a tick last found new deliveries
	askedAt      time.Time // when the broker was last asked about other instances
	busy         bool      // the route is counted in Shared.busyRoutes
	reason       string    // why the route was waiting at the last tick
	interruption string    // the last that was logged since the route was consuming
	reported     string    // the reason for waiting that was last logged
	reportsAt    time.Time // before which it is not logged again
}

// requestReview holds the route until the supervisor has looked at the backlog.
// The caller holds the lock.
func (r *Route) requestReview() {
	r.reviewDue = true
	r.notify()
}

// review looks for messages that the route must not go on holding as they are, and
// sizes the window. It returns when it wants to be called again, or 0.
func (r *Route) review(ctx context.Context, s *subscription) (next time.Duration) {
	now := time.Now()
	var due, tick bool
	r.locked(func() {
		tick = now.Sub(r.reviews.tickedAt) >= reviewEvery
		due, r.reviewDue = r.reviewDue, false
		r.replacing = due
	})
	if tick {
		r.reviews.tickedAt = now
		r.handOver(ctx, s, now)
	}
	if due || tick {
		r.replaceWhatCannotWait(ctx, s)
	}
	r.returnDropped(ctx, s)

	r.mu.Lock()
	r.replacing = false
	if s.phase == open {
		r.adjustWindow(s, tick, time.Now())
		r.wakeWorker()
	}
	if s.received != r.reviews.received {
		r.reviews.received, r.reviews.activeAt = s.received, now
	}
	if r.reviewDue {
		r.notify() // a wait during this review may have taken the signal
	}
	next = r.nextReview(now)
	r.dormant = next != reviewEvery
	reason := r.reason(now)
	r.mu.Unlock()

	r.setBusy(now.Sub(r.reviews.activeAt) < longestLocalWait)
	if tick {
		r.reportWaiting(reason, now)
	}
	return next
}

// nextReview returns how soon to look again: less often while nothing changes.
func (r *Route) nextReview(now time.Time) time.Duration {
	quiet, b := now.Sub(r.reviews.activeAt), &r.backlog
	switch {
	case quiet < longestLocalWait, r.config.suspendable() && b.size > len(b.sleeping):
		return reviewEvery
	case b.size+r.busy+r.tally.settling == 0 && r.window.current > 0 && !r.sub.overflowed():
		return 0
	}
	return max(min(quiet/4, r.staleAge()/2), reviewEvery)
}

func (r *Route) setBusy(busy bool) {
	switch {
	case busy && !r.reviews.busy:
		r.config.Shared.busyRoutes.Add(1)
	case !busy && r.reviews.busy:
		r.config.Shared.busyRoutes.Add(-1)
	}
	r.reviews.busy = busy
}

// adjustWindow opens a window that was closed or narrowed for a reason that has
// passed. The caller holds the lock.
func (r *Route) adjustWindow(s *subscription, tick bool, now time.Time) {
	w, b := &r.window, &r.backlog
	w.current = s.main.Window()
	if r.status.State != Consuming || s.overflowed() {
		return
	}
	if tick {
		r.countBlocked(now)
	}
	want, _ := r.wantedWindow()
	switch throttle := r.config.Pool.throttle(now); {
	case throttle != nil:
		r.wakeAt(throttle.until, now)
	case s.probing && s.sawHealthy, w.current == 0 && r.busy < r.config.Concurrency && len(b.ready)+len(b.unread) < w.floor:
		if fit := r.roomInMemory(); fit > 0 {
			s.probing = false
			s.main.Resize(min(want, fit))
		}
	case !r.config.resizable() && r.config.closable() && want == w.fixed && w.current < want/2:
		w.cautious = false
		r.end(s, "its window must grow")
	case tick && b.size+r.busy >= w.current:
		r.resize(false)
	}
}

// consumerTimeout returns how long the broker lets a delivery of q go unacknowledged.
func consumerTimeout(q topology.QueueSpec) time.Duration {
	if ms, ok := field.Int(q.Arguments["x-consumer-timeout"]); ok && ms > 0 {
		return time.Duration(min(ms, math.MaxInt32)) * time.Millisecond
	}
	return 30 * time.Minute // RabbitMQ's default
}

var timeoutUsed = regexp.MustCompile(`Timeout value used: (\d+) ms`)

// learnTimeout notes a consumer timeout that a policy or the broker's own settings
// have set, which RabbitMQ tells only when it has passed.
func (r *Route) learnTimeout(err error) {
	if m := timeoutUsed.FindStringSubmatch(brief(err)); m != nil {
		if ms, err := strconv.ParseInt(m[1], 10, 32); err == nil && ms > 0 {
			r.locked(func() { r.timeout = time.Duration(ms) * time.Millisecond })
		}
	}
}

// staleAge is the age past which a delivery is not started, so that a handler has
// nine tenths of the consumer timeout.
func (r *Route) staleAge() time.Duration { return max(r.timeout/10, 100*time.Millisecond) }

// isStale reports whether j must be delivered afresh. One that cannot start yet in
// any case may stay for half of the timeout.
func (r *Route) isStale(j *job, now time.Time) bool {
	limit := r.staleAge()
	if !j.due.IsZero() || j.line != nil && j.line.waiting[0] != j || r.config.ordered() && r.config.Pool.throttle(now) != nil {
		limit *= 5
	}
	return j.age(now) > limit && !j.unmovable && (!r.config.ordered() || r.config.closable())
}

// handOver gives messages that this instance cannot start to others that have run out.
func (r *Route) handOver(ctx context.Context, s *subscription, now time.Time) {
	idle := func(j *job) bool { return j.due.IsZero() && !j.unmovable && !j.suspect }
	var held int
	r.locked(func() {
		b := &r.backlog
		canStart := r.status.State == Consuming && r.busy < r.config.Concurrency && r.alone == nil && r.config.Pool.throttle(now) == nil
		if !r.config.suspendable() || s.phase != open || canStart || now.Sub(r.reviews.askedAt) < 2*reviewEvery {
			return
		}
		for _, list := range [][]*job{b.ready, b.unread} {
			if len(list) > 0 && now.Sub(list[0].since) >= handOverAfter {
				held = len(b.ready) + len(b.unread)
			}
		}
	})
	if held == 0 {
		return
	}
	r.reviews.askedAt = now
	ctx, cancel := context.WithTimeout(ctx, settleGrace)
	defer cancel()
	own := r.ownConsumers(s)
	if s.main.Sync(ctx) != nil {
		return
	}
	// Behind a longer backlog the copies would only wait longer.
	state, err := r.config.Broker.InspectQueue(ctx, r.config.Queue.Name)
	if err != nil || state.Consumers <= max(own, r.ownConsumers(s)) || state.Messages >= held || !r.suspend(ctx, s) {
		return
	}
	r.giveBack(ctx, idle, func(*job) bool { return r.config.Queue.Type == topology.Classic })
}

// ownConsumers returns how many consumers the broker counts for s.
func (r *Route) ownConsumers(s *subscription) int {
	n := min(s.main.Window(), 1)
	if r.config.Queue.Type == topology.Quorum {
		n += s.main.Replaced()
	}
	return n
}

// suspend stops deliveries until a worker is free, and reports whether it could.
func (r *Route) suspend(ctx context.Context, s *subscription) bool {
	err := s.main.Suspend(ctx)
	r.locked(func() {
		r.window.distrust()
		r.window.current = s.main.Window()
	})
	return err == nil
}

// replaceWhatCannotWait deals with messages that are near the consumer timeout or
// at risk from the delivery limit.
func (r *Route) replaceWhatCannotWait(ctx context.Context, s *subscription) {
	ctx, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	c, now := &r.config, time.Now()
	var first *job
	var late, found bool
	r.locked(func() {
		if s.phase != open {
			return
		}
		first = r.firstSuspect(now)
		for j := range r.backlog.all() {
			stale := r.isStale(j, now)
			found = found || stale || r.needsCopy(j) && (j != first || c.ordered())
			late = late || stale && (j.due.IsZero() || c.ordered())
			if j.age(now) > 8*r.staleAge() && c.closable() {
				r.end(s, "its messages are near the consumer timeout")
			}
		}
		// These routes can give messages back only by closing their consumer.
		if late && c.closable() && (c.ordered() && !c.mayHold() || !c.resizable()) {
			r.window.distrust()
			r.end(s, "its messages have waited too long to start")
			late = false
		}
	})
	switch {
	case !found:
	case c.ordered():
		r.hold(ctx, s, func(j *job) bool { return r.needsCopy(j) || r.isStale(j, now) })
	default:
		if late && c.suspendable() {
			r.suspend(ctx, s)
		}
		r.giveBack(ctx, func(j *job) bool {
			return r.needsCopy(j) && j != first || late && j.due.IsZero() || !j.due.IsZero() && r.isStale(j, now)
		}, func(j *job) bool { return j.due.IsZero() && r.mayReturn(j) })
	}
}

// needsCopy reports whether j is safer as a copy in the broker than as it is.
func (r *Route) needsCopy(j *job) bool {
	if j.receipt == nil && r.config.ordered() {
		return !j.unmovable || r.status.State == Draining // the next consumer must find it
	}
	return !j.unmovable && (r.atRisk(j) || j.cleared && r.config.ordered())
}

// returnDropped gives back the deliveries that did not fit in memory, in such a way
// that fewer come at a time.
func (r *Route) returnDropped(ctx context.Context, s *subscription) {
	c := &r.config
	var overflowed, workedOff bool
	r.locked(func() {
		b := &r.backlog
		overflowed = s.phase == open && s.overflowed()
		// A consumer that is not suspended gets them again at once, so they must fit by then.
		workedOff = len(b.ready)+len(b.unread) == 0 && (c.suspendable() || r.roomInMemory() > 0)
		if overflowed && c.closable() && (c.ordered() || !c.resizable()) {
			if overflowed = false; b.size == 0 && r.busy+r.tally.settling == 0 {
				r.end(s, "its window does not fit in memory")
			}
		}
	})
	if !overflowed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settleGrace)
	defer cancel()
	if c.suspendable() && s.main.Suspend(ctx) != nil || !workedOff {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.suspendable() && c.resizable() {
		want, _ := r.wantedWindow()
		s.main.Resize(want)
	}
	for _, d := range s.dropped {
		s.main.Settle(d.tag, broker.Requeue)
	}
	s.dropped = nil
}
