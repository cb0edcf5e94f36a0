package consume

import (
	"cmp"
	"math"
	"sync"
	"time"
)

// scheduler is the state from which a route decides what runs next. All the
// methods in this file are called with the route's lock held.
type scheduler struct {
	work    sync.Cond // an idle worker may have something to do
	workers []*worker // started as they are needed
	idle    int
	busy    int

	reader *worker // the one that is unpacking a delivery or finding its key
	alone  *job    // a suspect that is running

	stopping chan struct{} // closed when the route begins to drain
	lastPart int64         // the place of the latest part that has started
	lastOwed int64         // while it drains, the last job that must still run

	alarm   *time.Timer
	alarmAt time.Time
}

// assign gives w its next task, and reports whether there was one.
func (r *Route) assign(w *worker, now time.Time) bool {
	b := &r.backlog
	if b.size == 0 || r.sub == nil || r.sub.phase != open {
		return false
	}
	r.steer()
	last := r.lastOwed
	if r.status.State == Consuming {
		last = math.MaxInt64
		if b.wake(now); len(b.sleeping) > 0 {
			r.wakeAt(b.sleeping[0].due, now)
		}
	}
	if r.shouldRead(last, now) {
		r.reader, w.jobs = w, append(w.jobs, b.takeUnread())
		return true
	}
	if !r.mayStart(now) {
		return false
	}
	if len(b.suspects) > 0 && b.suspects[0].seq <= last {
		if r.config.Shared.claimTurn(r, now, turnLease) {
			return r.assignSuspect(w, now)
		}
		r.wakeAt(now.Add(turnPoll), now)
	}
	if len(b.ready) == 0 || b.ready[0].seq > last || r.replaceFirst(b.ready[0], now) {
		return false
	}
	if r.config.Batch.Size == 0 {
		w.jobs = append(w.jobs, b.start(&b.ready))
	} else if size := cmp.Or(b.ready[0].batchLimit, r.config.Batch.Size); r.batchIsDue(size, now) {
		w.jobs = b.startBatch(w.jobs, size, last, now)
	}
	return len(w.jobs) > 0
}

// shouldRead reports whether the next unread delivery is needed now. Unpacking
// waits until then, because parts can take far more memory than their delivery.
func (r *Route) shouldRead(last int64, now time.Time) bool {
	b := &r.backlog
	switch {
	case len(b.unread) == 0 || r.reader != nil || b.unread[0].seq > last:
		return false
	case r.config.Unpack != nil && r.config.Shared.memoryLeft() < 0 && r.tally.bytes > r.unreadBytes():
		return false
	case r.config.ordered() && b.unread[0].age(now) > r.staleAge():
		return true // it can be replaced only once its key is known
	}
	return !b.fills(max(r.config.Batch.Size, 1)) && len(b.suspects) == 0 ||
		len(b.ready) == 0 && !r.config.Shared.claimTurn(r, now, turnLease)
}

func (r *Route) unreadBytes() (bytes int64) {
	for _, j := range r.backlog.unread {
		bytes += j.size
	}
	return bytes
}

// mayStart reports whether nothing holds the route as a whole.
func (r *Route) mayStart(now time.Time) bool {
	if t := r.config.Pool.throttle(now); t != nil {
		r.wakeAt(t.until, now)
		return false
	}
	return r.alone == nil && !r.replacing && (!r.reviewDue || r.status.State != Consuming)
}

// replaceFirst reports whether j must be replaced before it may start, and if so
// calls the supervisor.
func (r *Route) replaceFirst(j *job, now time.Time) bool {
	if r.status.State != Consuming || !r.isStale(j, now) {
		return false
	}
	r.requestReview()
	return true
}

// batchIsDue reports whether a batch should start, and sets the alarm if not yet.
func (r *Route) batchIsDue(size int, now time.Time) bool {
	b := &r.backlog
	fit, _ := r.wantedWindow()
	noMoreFit := fit < size && b.size >= r.window.current || r.config.Shared.memoryLeft() < 0
	due := b.ready[0].since.Add(min(r.config.Batch.Wait, r.staleAge()/2))
	switch {
	case b.fills(size):
		return true
	case r.reader != nil && now.Before(due):
	case noMoreFit || !now.Before(due) || r.status.State == Draining:
		return true
	}
	r.wakeAt(due, now)
	return false
}

// steer moves a route that has a subscription between consuming and draining.
func (r *Route) steer() {
	if r.sub == nil || r.sub.phase != open {
		return
	}
	shuttingDown := r.shutdown.Err() != nil
	switch drain := shuttingDown || r.isPaused() || r.sub.ending != ""; {
	case drain && r.stopping != nil:
		r.stopIntake()
		// A delivery of which a part has started is finished, and so at shutdown is a partial batch.
		r.lastOwed = r.lastPart
		if shuttingDown && r.config.Batch.Size > 0 && r.status.State == Consuming {
			next := r.nextInOrder(r.config.Batch.Size)
			r.lastOwed = max(r.lastOwed, next)
		}
		if r.lastOwed > 0 {
			r.lastOwed |= partsPerDelivery - 1
		}
		fallthrough
	case drain:
		r.setState(Draining)
	case r.stopping == nil:
		r.stopping = make(chan struct{})
		r.setState(Consuming)
		r.wakeWorker()
	}
}

// nextInOrder returns the place of the nth job that waits, or of the last if there are fewer.
func (r *Route) nextInOrder(n int) int64 {
	var jobs []*job
	for j := range r.backlog.all() {
		jobs = append(jobs, j)
	}
	if sortInOrder(jobs); len(jobs) == 0 {
		return 0
	}
	return jobs[min(n, len(jobs))-1].seq
}

// stopIntake tells handlers that the route starts no more messages.
func (r *Route) stopIntake() {
	if r.stopping != nil {
		close(r.stopping)
		r.stopping = nil
	}
}

// owesWork reports whether a route that drains must still start a job.
func (r *Route) owesWork(now time.Time) bool {
	b := &r.backlog
	owed := func(list []*job) bool { return len(list) > 0 && list[0].seq <= r.lastOwed }
	return r.sub != nil && r.sub.phase == open && r.config.Pool.throttle(now) == nil &&
		(owed(b.ready) || r.shouldRead(r.lastOwed, now))
}

// wakeWorker has one more worker look for a task.
func (r *Route) wakeWorker() {
	switch {
	case r.backlog.size == 0:
	case r.idle > 0:
		r.work.Signal()
	case len(r.workers) == r.busy && r.busy < r.config.Concurrency && r.status.State != Stopped:
		w := &worker{route: r}
		r.workers = append(r.workers, w)
		r.working.Go(w.run)
	}
}

// wakeAt has a worker and the supervisor look again, at the latest at the given time.
func (r *Route) wakeAt(at, now time.Time) {
	if r.alarmAt.After(now) && !at.Before(r.alarmAt) {
		return
	}
	if r.alarmAt = at; r.alarm != nil {
		r.alarm.Reset(at.Sub(now))
		return
	}
	r.alarm = time.AfterFunc(at.Sub(now), func() {
		r.locked(r.wakeWorker)
		r.notify()
	})
}
