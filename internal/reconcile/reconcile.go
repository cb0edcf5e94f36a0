// Package reconcile declares again what goes missing from a broker while a
// router runs.
package reconcile

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	sweepEvery  = 5 * time.Second // or longer, to keep sweeps to a fiftieth of the time
	rebindEvery = 6               // sweeps
)

// Reconciler keeps a plan declared. The broker does not announce a deleted
// exchange or binding, so it looks regularly, and at once when asked to.
type Reconciler struct {
	broker   broker.Broker
	requests chan struct{}
	problem  atomic.Pointer[string] // what the last sweep could not mend

	sweeping sync.RWMutex // locked during a sweep; guards plan
	plan     *topology.Plan
}

// New returns a reconciler with an empty plan.
func New(b broker.Broker) *Reconciler {
	return &Reconciler{broker: b, requests: make(chan struct{}, 1), plan: &topology.Plan{}}
}

// SetPlan replaces the plan, which the caller has declared. Once it returns, no
// sweep uses the old plan.
func (r *Reconciler) SetPlan(plan *topology.Plan) {
	r.sweeping.Lock()
	defer r.sweeping.Unlock()
	r.plan = plan
}

// SweepSoon asks for a sweep, and does not wait for it.
func (r *Reconciler) SweepSoon() {
	select {
	case r.requests <- struct{}{}:
	default:
	}
}

// BetweenSweeps calls f at a time when no queue is being made. To consume from
// a quorum queue that is half made ends the connection.
func (r *Reconciler) BetweenSweeps(f func()) {
	r.sweeping.RLock()
	defer r.sweeping.RUnlock()
	f()
}

// Problem says what is wrong with the topology, or is empty.
func (r *Reconciler) Problem() string {
	if problem := r.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// Run sweeps until ctx ends.
func (r *Reconciler) Run(ctx context.Context, log *slog.Logger) {
	timer := time.NewTimer(sweepEvery)
	defer timer.Stop()
	for sweep := 1; ; sweep++ {
		if !r.mayChangeUnseen() && r.Problem() == "" {
			timer.Stop()
		}
		rebind := sweep%rebindEvery == 0 || r.Problem() != ""
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-r.requests:
			rebind = true
		}
		connected, start := r.broker.Status(), time.Now()
		r.sweeping.Lock()
		restored, err := r.plan.Repair(ctx, r.broker, rebind)
		r.sweeping.Unlock()
		if ctx.Err() != nil {
			return
		}
		took := time.Since(start)
		if now := r.broker.Status(); !connected.Connected || now.Reconnects != connected.Reconnects {
			took = 0 // it was waiting, not working
		}
		r.report(log, restored, err)
		timer.Reset(min(max(sweepEvery, 50*took), time.Minute))
		wait.Sleep(ctx, min(max(100*time.Millisecond, 2*took), time.Second))
	}
}

// mayChangeUnseen reports whether regular sweeps are needed. In process nothing
// goes missing unnoticed, except by expiring, and sweeps would only slow a test
// whose fake clock runs through days.
func (r *Reconciler) mayChangeUnseen() bool {
	r.sweeping.RLock()
	defer r.sweeping.RUnlock()
	return !r.broker.Status().InProcess || slices.ContainsFunc(r.plan.Queues, func(q topology.QueueSpec) bool {
		return q.Arguments["x-expires"] != nil
	})
}

func (r *Reconciler) report(log *slog.Logger, restored []string, err error) {
	if len(restored) > 0 {
		log.Warn("warren: declared again what had gone missing", "names", restored)
	}
	if err == nil {
		r.problem.Store(nil)
		return
	}
	problem := text.Cut(err.Error(), 1<<10)
	if known := r.problem.Swap(&problem); known == nil || *known != problem {
		log.Error("warren: the topology is incomplete", "error", problem)
	}
}
