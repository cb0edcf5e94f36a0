package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// To consume from a quorum queue that is half deleted or half made ends the
// connection, and so interrupts every route. A route therefore waits out a
// deletion, and at its start allows for another instance that is declaring.
const deletionTakes, startTries = 500 * time.Millisecond, 5

// supervisor is the state of the goroutine that calls Run. Only that goroutine
// changes Route.sub, and these fields are under the route's lock unless marked.
type supervisor struct {
	lastSeq int64
	timeout time.Duration // the queue's consumer timeout

	reviewDue bool // nothing may start until the backlog has been reviewed
	replacing bool // nor while jobs are being replaced by copies
	dormant   bool // no review is due soon, so a delivery must wake the supervisor

	standbyReason string
	leaveStandby  context.CancelFunc // set while permits are asked

	// The supervisor alone uses these.
	grants  []Grant
	inOrder bool // the queue is known to have its returned messages in order
	reviews reviews

	deadConsumers bool // the broker still counts consumers of a node that is down
}

// supervise replaces each subscription that ends, until ctx does. It leaves the
// last one for shutDown.
func (r *Route) supervise(ctx context.Context, onStart func()) error {
	pauses, started, missing := wait.Backoff(25*time.Millisecond, time.Second), false, false
	start := func() {
		if !started {
			started = true
			onStart()
		}
	}
	for tries := 1; ; tries++ {
		if !r.awaitDemand(ctx, start) {
			return nil
		}
		began, err := time.Now(), r.acquire(ctx, start)
		if err == nil {
			err = r.subscribe(ctx, missing)
		}
		subscribed := err == nil
		if subscribed {
			err = r.serve(ctx, start)
		}
		if ctx.Err() != nil {
			return nil
		}
		if r.unsubscribe(); err != nil || !r.inOrder {
			r.release()
		}
		switch missing = errors.Is(err, topology.ErrNotFound); {
		case err == nil || errors.Is(err, errLeftStandby):
			continue
		case errors.Is(err, errNotAlone), !started && tries < startTries:
			wait.Sleep(ctx, pauses.NextBackOff())
			continue
		case !started, !subscribed && errors.Is(err, broker.ErrClosed):
			return err
		}
		if r.noteInterruption(err); missing {
			wait.Sleep(ctx, deletionTakes)
		}
		r.config.Shared.reconciler.SweepSoon()
		if subscribed && time.Since(began) > 200*time.Millisecond {
			pauses.Reset()
		}
		wait.Sleep(ctx, pauses.NextBackOff())
	}
}

// awaitDemand waits until the route could start a message, and reports whether
// that was before ctx ended. Messages that it took earlier would only sit here.
func (r *Route) awaitDemand(ctx context.Context, start func()) bool {
	var paused bool
	r.locked(func() {
		if paused = r.isPaused(); paused {
			r.setState(Paused)
		}
	})
	if paused {
		r.release()
		start()
	}
	return r.await(ctx, func() bool {
		now := time.Now()
		if t := r.config.Pool.throttle(now); t != nil {
			r.wakeAt(t.until, now)
			return false
		}
		return !r.isPaused() && r.busy < r.config.Concurrency
	}) && ctx.Err() == nil
}

var errLeftStandby = errors.New("the route was paused, or a grant was revoked")

// acquire asks every permit, unless the route still has their grants.
func (r *Route) acquire(ctx context.Context, start func()) error {
	if len(r.grants) > 0 {
		return nil
	}
	permits := r.config.Permits
	if r.config.ordered() && !r.config.Queue.Exclusive {
		permits = append(slices.Clip(permits), r.awaitSoleUse)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.locked(func() {
		if r.leaveStandby = cancel; r.isPaused() {
			cancel()
		}
	})
	for _, permit := range permits {
		grant, err := permit(ctx, func(reason string) {
			r.noteStandby(reason)
			start()
		})
		if err != nil && ctx.Err() != nil {
			return errLeftStandby
		} else if err != nil {
			return err
		}
		r.grants = append(r.grants, grant)
		r.watchers.Go(func() { // there is no use in waiting for the next permit once this one is withdrawn
			select {
			case <-grant.Revoked:
				cancel()
			case <-ctx.Done():
			}
		})
	}
	return nil
}

// release gives up the grants, the latest first.
func (r *Route) release() {
	for _, grant := range slices.Backward(r.grants) {
		if grant.Release != nil {
			grant.Release()
		}
	}
	r.grants, r.inOrder = nil, false
}

// serve looks after the subscription. It returns nil when ctx ends or the
// subscription has drained, and an error if the broker has ended it.
func (r *Route) serve(ctx context.Context, start func()) error {
	s := r.sub
	var resumed bool
	r.locked(func() {
		for _, grant := range r.grants {
			r.endOnRevocation(s, grant.Revoked)
		}
		if s.phase == opening {
			resumed = r.status.State == Reconnecting
			r.open(s)
		}
	})
	if resumed {
		r.config.Log.Info("warren: route resumed")
	}
	defer r.setBusy(false)
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		var over, drained bool
		next := r.review(ctx, s)
		r.locked(func() {
			over, drained = s.phase == ended, r.drained() && r.config.closable()
		})
		if over {
			r.learnTimeout(s.err)
			return s.err
		}
		if start(); drained {
			return nil
		}
		if timer.Stop(); next > 0 {
			timer.Reset(next)
		}
		select {
		case <-r.changed:
		case <-timer.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// endOnRevocation has s drain once revoked is closed. The caller holds the lock.
func (r *Route) endOnRevocation(s *subscription, revoked <-chan struct{}) {
	const reason = "it must let go of its queue"
	select {
	case <-revoked:
		r.end(s, reason)
	default:
		r.watchers.Go(func() {
			select {
			case <-revoked:
				r.locked(func() { r.end(s, reason) })
			case <-s.over:
			}
		})
	}
}

// end has s drain and be replaced. The caller holds the lock.
func (r *Route) end(s *subscription, reason string) {
	if s.ending == "" {
		s.ending = reason
		r.steer()
		r.notify()
	}
}

// drained reports whether a route that drains may close its subscription. A handler
// that has acknowledged early holds that up only if it must keep its key.
func (r *Route) drained() bool {
	holds := func(j *job) bool { return j.receipt != nil && !j.lost() || r.config.ordered() }
	return r.status.State == Draining && r.tally.settling == 0 && !r.owesWork(time.Now()) && !r.wouldStrand() &&
		!slices.ContainsFunc(r.workers, func(w *worker) bool { return slices.ContainsFunc(w.jobs, holds) })
}

// wouldStrand reports whether letting another instance take over would leave behind
// an ordered message that was acknowledged early, and is not in the holding queue yet.
func (r *Route) wouldStrand() bool {
	c := &r.config
	handsOver := c.ordered() && c.mayHold() && (r.isPaused() || len(c.Permits) > 0)
	return handsOver && slices.ContainsFunc(slices.Collect(r.backlog.all()), func(j *job) bool { return j.receipt == nil })
}

// After the drain timeout, handlers have cancelGrace to return. After the handlers,
// each step of settling with the broker has settleGrace.
const cancelGrace, settleGrace = 2 * time.Second, 3 * time.Second

// shutDown lets handlers finish, settles their messages, and gives back the rest.
func (r *Route) shutDown(stopSending func()) (err error) {
	r.locked(func() {
		r.steer()
		r.wakeWorker()
	})
	idle := func() bool { return r.busy == 0 && !r.owesWork(time.Now()) }
	returned := r.awaitFor(r.config.DrainTimeout, idle)
	if !returned {
		r.config.Log.Warn("warren: the drain timeout has passed; cancelling handlers")
		r.locked(func() {
			r.lastOwed = 0
			for _, w := range r.workers {
				w.interrupt(ErrDrainTimeout)
			}
		})
		if returned = r.awaitFor(cancelGrace, idle); !returned {
			err = fmt.Errorf("a handler is still running %v after its context was cancelled", cancelGrace)
		}
	}
	r.awaitFor(settleGrace, func() bool { return r.tally.settling == 0 })
	r.locked(stopSending) // under the lock, so that no further settler starts
	r.settlers.Wait()
	r.unsubscribe()
	err = errors.Join(err, r.rescue())
	r.release()
	r.locked(func() {
		r.setState(Stopped)
		r.work.Broadcast()
		if r.alarm != nil {
			r.alarm.Stop()
		}
	})
	if returned { // otherwise they cannot be waited for, and the error says so
		r.working.Wait()
	}
	r.watchers.Wait()
	return err
}
