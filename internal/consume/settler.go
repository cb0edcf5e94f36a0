package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// The pause before a message runs again doubles with each requeue since the
// route's last success, between these bounds. The longer ones are for a message
// that has failed for good and has no dead-letter queue.
const (
	requeuePause, maxRequeuePause = 100 * time.Millisecond, time.Second
	keepPause, maxKeepPause       = time.Second, 5 * time.Second
)

// maxRetrying bounds a route's unconfirmed retries. The broker moves messages out
// of a delay queue 32 at a time, with two disk writes for each move. A route that
// sent faster would make the retries of every other queue late.
const maxRetrying = 16

// settle carries out the results of a worker's jobs. Whatever takes time happens
// on other goroutines, so no worker waits for it. The caller holds the lock.
func (r *Route) settle(jobs []*job, results []result, cutShort bool, now time.Time) {
	doublings, requeued := min(r.tally.requeues, 8), false
	for i, j := range jobs {
		res := results[i]
		if res.original != nil {
			j.message = res.original
		}
		switch {
		case res.err == nil && !res.skipped:
			r.tally.requeues = 0
			r.complete(j, broker.Ack)
		case j.lost() || r.status.State == Stopped:
			r.forget(j)
		case res.Action == Discard:
			r.complete(j, broker.Ack)
		case res.skipped || cutShort:
			r.runAgain(j, now)
		default:
			j.cleared = j.cleared || j.suspect
			j.suspect, j.crashes = false, 0 // it has failed without a crash
			requeued = r.fail(j, res, doublings, now) || requeued
		}
	}
	if requeued {
		r.tally.requeues++
	}
}

// fail carries out the outcome of an error, and reports whether it was to requeue.
func (r *Route) fail(j *job, res result, doublings int, now time.Time) (requeued bool) {
	queue := &r.config.Queue
	switch {
	case res.Action == Throttle:
		r.config.Pool.impose(&throttle{now, now.Add(res.Delay), brief(res.err)})
		r.markRedelivered(j)
		r.runAgain(j, now.Add(max(res.Delay, requeuePause)))
	case res.Action == Requeue:
		r.requeue(j, min(requeuePause<<doublings, maxRequeuePause), now)
		return true
	case res.Action == Retry && (r.config.ordered() || !queue.Delays):
		r.retryInProcess(j, res, now)
	case res.Action == Retry:
		r.sendLater(j, func(ctx context.Context) { r.retryThroughBroker(ctx, j, res) })
	case res.Action == Reject && j.whole() && (queue.DeadLetter == nil || j.receipt.source == j.receipt.source.sub.main && queue.Name == r.config.Origin):
		r.complete(j, broker.Reject)
	case res.Action == Reject && queue.DeadLetter == nil:
		r.complete(j, broker.Ack)
	case queue.DeadLetter != nil:
		r.sendLater(j, func(ctx context.Context) { r.deadLetter(ctx, j, res) })
	default:
		r.requeue(j, min(keepPause<<doublings, maxKeepPause), now)
		return true
	}
	return false
}

// runAgain returns an active job to the backlog, where it keeps its key and its
// place. The caller holds the lock.
func (r *Route) runAgain(j *job, due time.Time) {
	if j.lost() {
		r.forget(j)
		return
	}
	j.due = due
	r.enqueue(j)
	r.wakeWorker()
}

func (r *Route) markRedelivered(j *job) {
	j.message.Redelivered, j.expires = true, r.expiry(j)
}

func (r *Route) retryInProcess(j *job, res result, now time.Time) {
	m := j.message
	m.Attempt, m.Redelivered, m.TTL, j.expires = m.Attempt+1, false, 0, time.Time{}
	j.retried = true
	maps.Copy(m.Headers, res.Headers)
	r.runAgain(j, now.Add(res.Delay))
}

// requeue has j run again after a pause, with no attempt counted. It is never
// returned to the broker for that, as returns use up a delivery limit. It waits
// in this process or, so that it cannot block the queue, goes to its end as a copy.
func (r *Route) requeue(j *job, pause time.Duration, now time.Time) {
	r.markRedelivered(j)
	crowded := len(r.backlog.sleeping)+r.tally.settling+1 >= r.window.spare()/2
	stays := !crowded && j.receipt != nil && now.Sub(j.since) < longestLocalWait
	if stays || r.config.ordered() || r.stopping == nil {
		r.runAgain(j, now.Add(pause))
		return
	}
	m, stopping := r.replacement(j, r.config.Queue.Name, now), r.stopping
	if crowded && pause > maxRequeuePause && r.config.Queue.Delays {
		m.TTL, m.Delay, pause = 0, pause, 0 // so many long pauses would fill the window
	}
	r.sendLater(j, func(ctx context.Context) {
		var err error
		select {
		case <-time.After(pause):
			err = r.publish(ctx, m)[0]
		case <-stopping:
			err = context.Canceled
		}
		r.conclude(j, err, 0)
	})
}

// sendLater calls send on a goroutine of its own, which must conclude j. Its
// context ends when no copy is needed any more. The caller holds the lock.
func (r *Route) sendLater(j *job, send func(context.Context)) {
	ctx := r.sending
	if j.receipt != nil {
		ctx = j.receipt.source.sub.sending
	}
	if ctx.Err() != nil {
		r.runAgain(j, time.Now())
		return
	}
	j.stage = settling
	r.tally.settling++
	r.settlers.Go(func() {
		send(ctx)
		r.locked(func() {
			r.tally.settling--
			r.wakeWorker()
			r.notifyOfProgress()
		})
	})
}

// conclude acknowledges j if its copy was sent, and otherwise has it run again after a pause.
func (r *Route) conclude(j *job, sendErr error, pause time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if sendErr == nil {
		r.complete(j, broker.Ack)
	} else {
		r.runAgain(j, time.Now().Add(pause))
	}
}

func (r *Route) retryThroughBroker(ctx context.Context, j *job, res result) {
	select {
	case r.retrying <- struct{}{}:
		defer func() { <-r.retrying }()
	case <-ctx.Done():
		r.conclude(j, ctx.Err(), 0)
		return
	}
	m := retryCopy(j.message, j.message.Attempt+1, res.Headers)
	m.Delay = min(res.Delay, topology.MaxDelay)
	if err := r.insist(ctx, j, m); errors.Is(err, broker.ErrInvalid) { // its headers leave no room for the delay's
		r.locked(func() { r.retryInProcess(j, res, time.Now()) })
	} else {
		r.conclude(j, err, 0)
	}
}

func (r *Route) deadLetter(ctx context.Context, j *job, res result) {
	queue := &r.config.Queue
	// If the headers leave no room for the whole cause, then for less of it.
	short := map[string]any{broker.HeaderException: text.Cut(brief(res.err), 200)}
	var err error
	for _, cause := range []map[string]any{withCause(res.Headers, res.err), short, nil} {
		if err = r.insist(ctx, j, deadLetterCopy(j.message, queue.DeadLetter, cause)); !errors.Is(err, broker.ErrInvalid) {
			break
		}
	}
	var whole bool
	r.locked(func() { whole = j.whole() })
	switch {
	case err == nil:
		r.logResult(slog.LevelError, "warren: message dead-lettered", res)
	case errors.Is(err, broker.ErrInvalid) && whole && queue.Arguments["x-dead-letter-exchange"] != nil:
		r.logResult(slog.LevelError, "warren: message rejected, as no copy of it can be sent", res, "reason", err)
		r.locked(func() { r.complete(j, broker.Reject) })
		return
	case errors.Is(err, broker.ErrInvalid):
		r.logResult(slog.LevelError, "warren: message stays, as no copy of it can be sent", res, "reason", err)
	}
	r.conclude(j, err, maxKeepPause)
}

// insist publishes a copy of j, again and again while the broker refuses it. It
// gives up on a copy that is invalid, and when ctx ends. At shutdown it gives up
// at once on a message that was acknowledged early, to leave time for its rescue.
func (r *Route) insist(ctx context.Context, j *job, m *broker.Message) error {
	err := r.config.Broker.Publish(ctx, m)
	again := func() (again bool) {
		if err != nil && !errors.Is(err, broker.ErrInvalid) && ctx.Err() == nil {
			r.locked(func() { again = j.receipt != nil || r.shutdown.Err() == nil })
		}
		return again
	}
	if again() {
		defer r.noteStuck(err)()
	}
	for pauses := wait.Backoff(100*time.Millisecond, 2*time.Second); again() && wait.Sleep(ctx, pauses.NextBackOff()); {
		if errors.Is(err, broker.ErrUnroutable) {
			r.config.Shared.reconciler.SweepSoon()
		}
		select {
		case r.resend <- struct{}{}: // however many are stuck, the broker is asked slowly
			if err = r.config.Broker.Publish(ctx, m); err != nil {
				wait.Sleep(ctx, 20*time.Millisecond)
			}
			<-r.resend
		case <-ctx.Done():
		}
	}
	return err
}

// logFailures logs what becomes of failed messages. A dead letter is logged once it is sent.
func (r *Route) logFailures(results []result, cutShort bool) {
	for _, res := range results {
		switch {
		case res.err == nil || res.skipped:
		case res.Action == Discard:
			r.logResult(slog.LevelWarn, "warren: message discarded", res)
		case res.Action == Requeue || cutShort:
			r.logResult(slog.LevelDebug, "warren: message requeued", res)
		case res.Action == Throttle:
			r.logResult(slog.LevelInfo, "warren: route throttled", res, "delay", res.Delay)
		case res.Action == Retry:
			r.logResult(slog.LevelInfo, "warren: message will be retried", res, "delay", res.Delay)
		case res.Action == Reject:
			r.logResult(slog.LevelWarn, "warren: message rejected", res)
		case r.config.Queue.DeadLetter == nil:
			r.logResult(slog.LevelError, "warren: message failed and stays, as its queue has no dead-letter queue", res)
		}
	}
}

func (r *Route) logResult(level slog.Level, what string, res result, more ...any) {
	if log := r.config.Log; log.Enabled(r.values, level) {
		if id := cmp.Or(field.TraceID(res.Headers), field.TraceID(res.original.Headers)); id != "" {
			more = append(more, "trace_id", id)
		}
		log.Log(r.values, level, what, append(about(res.original, res.err), more...)...)
	}
}

// about describes a failed message for the log. It never includes the body.
func about(m *broker.Message, err error) []any {
	attrs := []any{"message_id", m.ID, "attempt", m.Attempt, "error", brief(err)}
	if m.CorrelationID != "" {
		attrs = append(attrs, "correlation_id", m.CorrelationID)
	}
	return attrs
}

func brief(err error) string { return text.Cut(fmt.Sprint(err), 1<<10) }
