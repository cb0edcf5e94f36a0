package reconcile

import (
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// A sweep declares again what has gone missing. The broker does not announce a
// deleted exchange or binding, so there are regular sweeps besides those asked for.
const (
	sweepEvery  = 5 * time.Second // or longer, to keep sweeps to a fiftieth of the time
	rebindEvery = 6               // sweeps

	sourceSweep = "sweep"
)

// sweepLock is a readers' and writer's lock. It is held while waiting for the
// broker, and a wait for a sync.RWMutex would stop the clock of testing/synctest.
type sweepLock struct{ slots *semaphore.Weighted }

func newSweepLock() sweepLock { return sweepLock{semaphore.NewWeighted(math.MaxInt64)} }

func (l sweepLock) exclusively(f func()) { l.hold(math.MaxInt64, f) }

func (l sweepLock) shared(f func()) { l.hold(1, f) }

func (l sweepLock) hold(slots int64, f func()) {
	_ = l.slots.Acquire(context.Background(), slots) // it fails only when its context ends
	defer l.slots.Release(slots)
	f()
}

// SweepSoon asks for a sweep, and does not wait for it.
func (r *Reconciler) SweepSoon() { r.sweepWanted.raise() }

// BetweenSweeps calls f at a time when no queue is being made. To consume from
// a quorum queue that is half made ends the connection.
func (r *Reconciler) BetweenSweeps(f func()) { r.sweeping.shared(f) }

func (r *Reconciler) sweepRegularly(ctx context.Context) {
	timer := time.NewTimer(sweepEvery)
	defer timer.Stop()
	var before time.Duration // how long the previous sweep took
	for sweep := 1; ; sweep++ {
		incomplete := r.problems.has(sourceSweep)
		if !r.mayChangeUnseen() && !incomplete {
			timer.Stop()
		}
		rebind := sweep%rebindEvery == 0 || incomplete
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-r.sweepWanted:
			rebind = true
		}
		took := r.sweep(ctx, rebind)
		// One slow sweep may only have waited for a queue that was being made.
		timer.Reset(min(max(sweepEvery, 50*min(took, before)), time.Minute))
		before = took
		wait.Sleep(ctx, min(max(100*time.Millisecond, 2*took), time.Second))
	}
}

// sweep repairs the plan, and returns how long a sweep that finds nothing to do
// takes. It returns zero if this one cannot tell.
func (r *Reconciler) sweep(ctx context.Context, rebind bool) time.Duration {
	stayedConnected, start := r.watchConnection(), time.Now()
	var restored []string
	var err error
	r.sweeping.exclusively(func() {
		restored, err = r.migrations.Without(ctx, r.currentPlan()).Repair(ctx, r.broker, rebind)
	})
	if ctx.Err() != nil {
		return 0
	}
	if len(restored) > 0 {
		r.log.Warn("warren: declared again what had gone missing", "names", restored)
		r.restored.raise()
	}
	if err == nil {
		r.problems.set(sourceSweep, "")
	} else if problem := text.Cut(err.Error(), 1<<10); r.problems.set(sourceSweep, problem) {
		r.log.Error("warren: the topology is incomplete", "error", problem)
	}
	if len(restored) > 0 || !stayedConnected() {
		return 0
	}
	return time.Since(start)
}

// watchConnection returns a function that reports whether the connection has been up ever since.
func (r *Reconciler) watchConnection() (stayedConnected func() bool) {
	before := r.broker.Status()
	return func() bool {
		now := r.broker.Status()
		return before.Connected && now.Connected && now.Reconnects == before.Reconnects
	}
}

// mayChangeUnseen reports whether regular sweeps are needed. In process nothing
// goes missing unnoticed, except by expiring, and sweeps would only slow a test
// whose fake clock runs through days.
func (r *Reconciler) mayChangeUnseen() bool {
	return !r.broker.Status().InProcess || slices.ContainsFunc(r.currentPlan().Queues, func(q topology.QueueSpec) bool {
		return q.Arguments["x-expires"] != nil
	})
}
