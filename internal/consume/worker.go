package consume

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/broker"
)

var (
	errGoexit  = errors.New("the handler called runtime.Goexit")
	errExpired = errors.New("its TTL passed while it was waiting to run again")
)

// worker runs one message or one batch at a time, or reads one delivery.
type worker struct {
	route *Route

	// These describe the task in hand, and change under the route's lock.
	jobs        []*job
	sub         *subscription
	since       time.Time
	ctx         context.Context
	cancel      context.CancelCauseFunc
	interrupted time.Time // when ctx was cancelled early, if it was
	stopping    <-chan struct{}
	freshFor    time.Duration // how long the jobs may yet wait to start
	suspect     bool
	reading     bool

	results []result // of running jobs
	parts   []*job   // of reading one
}

// result is how the run of one job ended.
type result struct {
	Outcome
	err      error
	original *broker.Message // as it arrived; set if err is
	skipped  bool            // the handler never had it
}

func (w *worker) run() {
	defer func() {
		if len(w.jobs) > 0 { // a user's code has ended this goroutine
			w.route.working.Go(w.run)
		}
	}()
	for w.next() {
		if w.reading {
			w.read()
		} else {
			w.handle()
		}
	}
}

// next concludes the task in hand and waits for another. It returns false when
// the route has stopped.
func (w *worker) next() bool {
	r, cutShort := w.route, false
	if len(w.jobs) > 0 && !w.reading {
		w.cancel(nil)
		cause := context.Cause(w.ctx)
		cutShort = errors.Is(cause, ErrDrainTimeout) || errors.Is(cause, ErrDeliveryLost)
		r.logFailures(w.results, cutShort)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if len(w.jobs) > 0 {
		w.conclude(cutShort, now)
	}
	for !r.assign(w, now) {
		if r.status.State == Stopped {
			return false
		}
		r.idle++
		r.work.Wait()
		r.idle--
		now = time.Now()
	}
	w.begin(now)
	r.wakeWorker()
	return true
}

// begin prepares for the task that was assigned. The caller holds the lock.
func (w *worker) begin(now time.Time) {
	r := w.route
	r.busy++
	w.sub, w.since, w.interrupted, w.reading = r.sub, now, time.Time{}, r.reader == w
	if w.reading {
		return
	}
	w.ctx, w.cancel = context.WithCancelCause(r.values)
	w.suspect, w.stopping = r.alone == w.jobs[0], r.stopping
	w.freshFor = max(r.staleAge()-w.jobs[0].age(now), r.staleAge()/2)
	if r.stopping == nil {
		w.stopping = r.sub.draining
	}
	for _, j := range w.jobs {
		if j.receipt != nil {
			j.receipt.begun = true
		}
		if j.part {
			r.lastPart = max(r.lastPart, j.seq)
		}
		w.results = append(w.results, r.verdictBeforeRun(j, now))
	}
}

// verdictBeforeRun returns the result of a job that must not run, and otherwise
// one that stands if the job is never started.
func (r *Route) verdictBeforeRun(j *job, now time.Time) result {
	action, err := DeadLetter, r.overLimit(j)
	if !j.expires.IsZero() && now.After(j.expires) {
		if err = errExpired; r.config.Queue.DeadLetter == nil {
			action = Reject
		}
	}
	if err == nil {
		return result{skipped: true}
	}
	return result{Outcome: Outcome{Action: action}, err: err, original: j.message}
}

// conclude passes on what the task produced. The caller holds the lock.
func (w *worker) conclude(cutShort bool, now time.Time) {
	r := w.route
	if w.reading {
		r.reader = nil
		r.file(w.jobs[0], w.parts)
	} else {
		r.leaveAlone(w.jobs[0])
		r.measure(w, now) // before they are settled, while these jobs still help to fill the window
		r.settle(w.jobs, w.results, cutShort, now)
	}
	clear(w.jobs)
	clear(w.results)
	w.jobs, w.results, w.parts, w.sub = w.jobs[:0], w.results[:0], nil, nil
	r.busy--
	r.notifyOfProgress()
}

// interrupt cancels the handler's context. The caller holds the lock.
func (w *worker) interrupt(cause error) {
	if len(w.jobs) > 0 && !w.reading && w.interrupted.IsZero() {
		w.interrupted = time.Now()
		w.cancel(cause)
	}
}

func (w *worker) handle() {
	r := w.route
	if slots := r.config.Pool.slots; slots != nil {
		if !w.acquire(slots) {
			return
		}
		defer func() { <-slots }()
		if r.config.Pool.throttle(time.Now()) != nil {
			return
		}
	}
	if w.suspect {
		r.flushBeforeSuspect(w)
	}
	if r.config.Batch.Size > 0 {
		w.runBatch()
	} else {
		w.runChain(0, nil)
	}
}

// acquire waits for a place in the pool, unless the route stops or the jobs go stale first.
func (w *worker) acquire(slots chan<- struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	case <-time.After(w.freshFor):
	case <-w.stopping:
	case <-w.ctx.Done():
	}
	return false
}

// runChain passes the ith job to Config.Handle, unless it has a result already.
func (w *worker) runChain(i int, in *batch) {
	config, j, result := &w.route.config, w.jobs[i], &w.results[i]
	if result.err != nil {
		return
	}
	c := &call{Context: w.ctx, route: w.route, job: j, message: j.message, flaw: j.flaw, stopping: w.stopping, batch: in, index: i}
	before := takeSnapshot(j.message)
	defer func() {
		if result.err != nil {
			result.Outcome, result.original = config.outcome(result.err), before.restore()
		}
		before.release()
	}()
	result.skipped, result.err = false, errGoexit
	result.err = c.run()
}
