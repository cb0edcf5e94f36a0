package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// The pause before a message is given back doubles with each one since the
// route's last success, between these bounds.
const (
	requeuePause, maxRequeuePause = 100 * time.Millisecond, time.Second
	keepPause, maxKeepPause       = time.Second, 5 * time.Second
)

// failure is a job whose chain returned an error.
type failure struct {
	*job
	result
	Outcome
	route *route
	ctx   context.Context // bounds its copies
}

// fail settles j by its error. Whatever takes time happens on another goroutine,
// so no worker waits for it. It reports whether j keeps its key meanwhile.
func (rt *route) fail(j *job, r result, cutShort bool) (keyKept bool) {
	f := &failure{job: j, result: r, route: rt, ctx: j.sub.open}
	// A typed nil or a faulty Unwrap must not take the process down.
	if err := protect(func() error { f.Outcome = OutcomeOf(r.err); return nil }); err != nil {
		f.Outcome = Outcome{Action: ActionDeadLetter}
	}
	if j.early.Load() {
		f.ctx = rt.life // nobody else has the message now
	}
	switch {
	case f.ctx.Err() != nil:
		return false // the broker has it back
	case f.Action == ActionDiscard:
		f.log(slog.LevelWarn, "warren: message discarded")
		j.settle(broker.Ack)
		return false
	case cutShort:
		f.Action = ActionRequeue
	}
	keeps := f.Action == ActionRequeue || f.Action == ActionDeadLetter && rt.info.Queue.DeadLetter == nil
	keyKept = keeps && rt.key != nil && rt.batch == nil && !j.early.Load() // the backlog may be dropped

	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.ended {
		return false
	}
	if keeps {
		rt.streak++
	}
	rt.backlog.settling++
	doublings, crowded := min(max(rt.streak-1, 0), 8), rt.backlog.settling > maxSpare/2
	rt.tasks.Go(func() {
		f.carryOut(doublings, crowded, keyKept)
		rt.locked(func() {
			rt.backlog.settling--
			rt.changed.Broadcast()
		})
	})
	return keyKept
}

func (f *failure) carryOut(doublings int, crowded, keyKept bool) {
	queue := f.route.info.Queue
	switch {
	case f.Action == ActionRetry:
		f.log(slog.LevelInfo, "warren: message will be retried", "delay", f.Delay)
		f.retry()
	case f.Action == ActionRequeue:
		f.log(slog.LevelDebug, "warren: message requeued")
		f.giveBack(min(requeuePause<<doublings, maxRequeuePause), keyKept)
	case f.Action == ActionReject && (f.returnable() || queue.DeadLetter == nil):
		f.log(slog.LevelWarn, "warren: message rejected")
		f.reject()
	case queue.DeadLetter != nil:
		f.deadLetter()
	default:
		f.log(slog.LevelError, "warren: message failed and stays, as its queue has no dead-letter queue")
		pause := min(keepPause<<doublings, maxKeepPause)
		if crowded && queue.Delays && !keyKept { // held, so many would block the queue
			m := retryCopy(f.original, f.original.Attempt, nil)
			if m.Delay = pause; f.send(m) == nil {
				return
			}
		}
		f.giveBack(pause, keyKept)
	}
}

func (f *failure) retry() {
	m := retryCopy(f.original, f.original.Attempt+1, f.Outcome.Headers)
	if f.route.info.Queue.Delays {
		// Headers too large for the delay queues may still fit without them.
		if m.Delay = min(f.Delay, topology.MaxDelay); !errors.Is(f.send(m), broker.ErrInvalid) {
			return
		}
		m.Delay = 0
	}
	if !wait.Sleep(f.sub.intake, f.Delay) && f.returnable() {
		f.giveBack(0, false)
	} else if err := f.send(m); errors.Is(err, broker.ErrInvalid) {
		f.err = fmt.Errorf("%w (it cannot be retried: %w)", f.err, err)
		f.Action, f.Outcome.Headers = ActionDeadLetter, map[string]any{broker.HeaderException: brief(f.err)}
		f.carryOut(0, false, false)
	}
}

func (f *failure) deadLetter() {
	// If the headers leave no room for the whole cause, then for less of it.
	short := map[string]any{broker.HeaderException: text.Cut(brief(f.err), 200)}
	var err error
	for _, cause := range []map[string]any{f.Outcome.Headers, short, nil} {
		if err = f.send(deadLetterCopy(f.original, f.route.info.Queue.DeadLetter, cause)); !errors.Is(err, broker.ErrInvalid) {
			break
		}
	}
	switch {
	case err == nil:
		f.log(slog.LevelError, "warren: message dead-lettered")
	case errors.Is(err, broker.ErrInvalid) && f.returnable() && f.route.info.Queue.Arguments["x-dead-letter-exchange"] != nil:
		f.log(slog.LevelError, "warren: message rejected, as no copy of it can be sent", "reason", err)
		f.reject()
	case errors.Is(err, broker.ErrInvalid):
		f.log(slog.LevelError, "warren: message stays, as no copy of it can be sent", "reason", err)
		f.giveBack(maxKeepPause, false)
	}
}

func (f *failure) reject() {
	if f.returnable() {
		f.settle(broker.Reject)
	} else {
		f.settle(broker.Ack)
	}
}

// giveBack has the message seen again after a pause, with no attempt counted.
func (f *failure) giveBack(pause time.Duration, keyKept bool) {
	rt, s := f.route, f.sub
	stopping := !wait.Sleep(s.intake, pause)
	if keyKept {
		if !stopping && rt.resume(f.rerun(f.original)) {
			return
		}
		if rt.dropKey(f.job); !f.worn() {
			return // closing the channel gives it back in order, and a part with its whole delivery
		}
	}
	// A quorum queue counts each return, and a copy starts again from none.
	limit := rt.info.Queue.DeliveryLimit
	wearing := limit > 0 && f.Returns+1 >= limit/4
	switch {
	case f.ctx.Err() != nil:
	case !f.returnable():
		_ = f.send(retryCopy(f.original, f.original.Attempt, nil))
	case stopping && !f.worn(): // closing the channel gives it back, in order
	case wearing:
		f.job = f.rerun(f.original)
		s.renew(f.ctx, []*job{f.job})
	default:
		f.settle(broker.Requeue)
	}
}

// send publishes a copy and then acknowledges the delivery. While the broker
// refuses the copy it holds the delivery and tries again. It gives up only on a
// copy that is invalid, or when the broker has the delivery back.
func (f *failure) send(m *Message) error {
	rt := f.route
	err := rt.router.broker.Publish(f.ctx, m)
	again := func() bool { return err != nil && !errors.Is(err, broker.ErrInvalid) && f.ctx.Err() == nil }
	if again() {
		defer rt.noteStuck(err)()
	}
	for pauses := wait.Backoff(100*time.Millisecond, 3*time.Second); again() && wait.Sleep(f.ctx, pauses.NextBackOff()); {
		if errors.Is(err, broker.ErrUnroutable) {
			rt.router.reconciler.SweepSoon()
		}
		select {
		case rt.copying <- struct{}{}: // however many are stuck, the broker is asked slowly
			if err = rt.router.broker.Publish(f.ctx, m); err != nil {
				wait.Sleep(f.ctx, 20*time.Millisecond)
			}
			<-rt.copying
		case <-f.ctx.Done():
		}
	}
	if err == nil {
		f.settle(broker.Ack)
	} else if f.early.Load() && !errors.Is(err, broker.ErrInvalid) {
		f.log(slog.LevelError, "warren: a message that was acknowledged early is lost", "reason", err)
	}
	return err
}

func (f *failure) log(level slog.Level, what string, more ...any) {
	if log := f.route.log; log.Enabled(f.ctx, level) {
		if id := cmp.Or(field.TraceID(f.Outcome.Headers), field.TraceID(f.original.Headers)); id != "" {
			more = append(more, "trace_id", id)
		}
		log.Log(f.ctx, level, what, append(about(f.original, f.err), more...)...)
	}
}

// about describes a failed message for the log. It never includes the body.
func about(m *Message, err error) []any {
	attrs := []any{"message_id", m.ID, "attempt", m.Attempt, "error", brief(err)}
	if m.CorrelationID != "" {
		attrs = append(attrs, "correlation_id", m.CorrelationID)
	}
	return attrs
}

func brief(err error) string { return text.Cut(fmt.Sprint(err), 1<<10) }
