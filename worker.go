package warren

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/broker"
)

// worker runs one message, or one batch, at a time.
type worker struct {
	route *route

	// Changed under route.mu.
	ctx    context.Context // kept from job to job until it is cancelled
	cancel context.CancelCauseFunc
	jobs   []*job
	since  time.Time
	timer  *time.Timer // for a partial batch
}

// result is how a job's chain ended.
type result struct {
	err      error
	original *Message // as it arrived; set if err is
}

var errGoexit = errors.New("the handler called runtime.Goexit")

func (w *worker) interrupt(cause error) {
	if w.cancel != nil {
		w.cancel(cause)
	}
}

func (w *worker) run() {
	rt := w.route
	var results []result
	defer func() {
		if len(w.jobs) > 0 { // the handler ended this goroutine
			w.finish(results)
			rt.working.Go(w.run)
		}
	}()
	for w.take() {
		results = append(results[:0], make([]result, len(w.jobs))...)
		first := w.jobs[0]
		run := func() {
			if rt.batch != nil {
				rt.runBatch(w.jobs, results)
			} else {
				rt.runChain(first, &results[0])
			}
		}
		if first.suspect() {
			first.sub.isolate(first, run)
		} else {
			run()
		}
		w.finish(results)
		clear(results)
	}
}

func (rt *route) runChain(j *job, r *result) {
	before := takeSnapshot(&j.Message)
	defer func() {
		if r.err != nil {
			r.original = before.restore()
		}
		before.release()
	}()
	r.err = errGoexit
	r.err = protect(func() error { return rt.chain.Handle(j, &j.Message) })
}

// take waits for work, and returns false when there will be none.
func (w *worker) take() bool {
	rt := w.route
	rt.mu.Lock()
	defer rt.mu.Unlock()
	n := 0
	for ; !rt.backlog.closed; rt.work.Wait() {
		if n = w.available(); n > 0 {
			break
		}
	}
	if n == 0 {
		if w.timer != nil {
			w.timer.Stop()
		}
		return false
	}
	if w.ctx == nil || w.ctx.Err() != nil {
		w.ctx, w.cancel = context.WithCancelCause(rt.life)
	}
	w.jobs, w.since = rt.backlog.pop(w.jobs, n), time.Now()
	for _, j := range w.jobs {
		if j.Context = w.ctx; j.whole != nil {
			j.sub.lastBegun = max(j.sub.lastBegun, j.Tag)
		}
	}
	rt.busy++
	if w.jobs[0].suspect() {
		rt.alone = w.jobs[0]
	}
	if len(rt.backlog.ready) > 0 {
		rt.work.Signal()
	}
	return true
}

// available returns how many ready jobs may begin now.
func (w *worker) available() int {
	rt, ready := w.route, w.route.backlog.ready
	if len(ready) == 0 || rt.alone != nil && rt.alone.held() {
		return 0
	}
	first := ready[0]
	owed := first.sub.ending
	switch {
	case first.sub.consumer == nil, !owed && (rt.paused || rt.stopping.Err() != nil):
		return 0
	case first.suspect() && first.sub.inUse():
		return 0
	case first.suspect() || rt.batch == nil:
		return 1
	}
	n := min(len(ready), rt.batch.Size)
	if left := rt.batch.Wait - time.Since(first.arrived); n < rt.batch.Size && left > 0 && !owed {
		if w.timer == nil {
			w.timer = time.AfterFunc(left, func() { rt.locked(rt.work.Signal) })
		} else {
			w.timer.Reset(left)
		}
		return 0
	}
	for i, j := range ready[:n] {
		if j.suspect() {
			return i
		}
	}
	return n
}

// finish settles the jobs and frees the worker.
func (w *worker) finish(results []result) {
	rt, s := w.route, w.jobs[0].sub
	took, suspect := time.Since(w.since), w.jobs[0].suspect()
	cutShort := w.ctx.Err() != nil

	// The window is changed first, while these jobs still help to fill it.
	if !suspect && rt.tuner.fixed == 0 {
		failed := 0
		for _, r := range results {
			if r.err != nil {
				failed++
			}
		}
		s.tune(w.jobs, took, w.since.Add(took), failed)
	}

	var keyKept, succeeded bool
	for i, j := range w.jobs {
		if results[i].err == nil {
			j.settle(broker.Ack)
			succeeded = true
		} else {
			keyKept = rt.fail(j, results[i], cutShort)
		}
	}
	if suspect && !succeeded { // so that a crash on the next does not count against this one
		rt.awaitFor(time.Second, func() bool { return rt.backlog.settling == 0 })
	}

	rt.mu.Lock()
	defer rt.mu.Unlock()
	if succeeded {
		rt.streak = 0
	}
	if rt.backlog.keys != nil && !keyKept {
		rt.backlog.release(w.jobs[0])
	}
	if rt.alone == w.jobs[0] {
		rt.alone = nil
	}
	clear(w.jobs)
	w.jobs = w.jobs[:0]
	rt.busy--
	if s.ending || rt.sub != s {
		rt.changed.Broadcast()
	}
}
