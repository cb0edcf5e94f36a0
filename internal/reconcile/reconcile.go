// Package reconcile looks after a router's queues while it runs. It declares
// again what goes missing, notices queues that do not answer, keeps queues from
// expiring, and brings due retries to the queues that need help with that.
package reconcile

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/migration/follow"
	"github.com/warren/warren/topology"
)

// Reconciler keeps a plan declared and in working order.
type Reconciler struct {
	broker   broker.Broker
	plan     atomic.Pointer[topology.Plan]
	problems problems
	log      *slog.Logger // set by Run

	sweepWanted signal
	sweeping    sweepLock
	restored    signal // a sweep has declared something again
	migrations  *follow.Watcher

	forwardersChanged signal
	ranked            sync.Map // the names of the queues that KeepRank was called for
}

// New returns a reconciler with an empty plan.
func New(b broker.Broker) *Reconciler {
	r := &Reconciler{broker: b, sweepWanted: newSignal(), sweeping: newSweepLock(), forwardersChanged: newSignal()}
	r.restored, r.migrations = newSignal(), follow.New(b)
	r.plan.Store(&topology.Plan{})
	return r
}

// Migrations returns what tells a route that its queue is being migrated.
func (r *Reconciler) Migrations() *follow.Watcher { return r.migrations }

// SetPlan replaces the plan, which the caller has declared. Once it returns, no
// sweep uses the old plan.
func (r *Reconciler) SetPlan(plan *topology.Plan) {
	r.sweeping.exclusively(func() { r.plan.Store(plan) })
	r.forwardersChanged.raise()
}

// currentPlan is where each of the reconciler's loops gets its plan, once a round.
func (r *Reconciler) currentPlan() *topology.Plan { return r.plan.Load() }

// queues returns the plan's queues that have the given roles, in the order of the roles.
func (r *Reconciler) queues(roles ...topology.Role) []topology.QueueSpec {
	plan := r.currentPlan()
	var queues []topology.QueueSpec
	for _, role := range roles {
		queues = append(queues, slices.DeleteFunc(slices.Clone(plan.Queues), func(q topology.QueueSpec) bool { return q.Role != role })...)
	}
	return queues
}

// Problem says what is wrong with the queues and what to do about it, or is empty.
func (r *Reconciler) Problem() string { return r.problems.String() }

// Run works until ctx ends.
func (r *Reconciler) Run(ctx context.Context, log *slog.Logger) {
	r.log = log
	var loops sync.WaitGroup
	if !r.broker.Status().InProcess { // which has no nodes to fail, no expiry policy and no delay queues
		loops.Go(func() { r.watchForStalls(ctx) })
		loops.Go(func() { r.outliveExpiry(ctx) })
		loops.Go(func() { r.runForwarders(ctx) })
	}
	loops.Go(func() { r.migrations.Run(ctx) })
	loops.Go(func() { r.reclaimRetries(ctx) })
	r.sweepRegularly(ctx)
	loops.Wait()
}

// signal wakes one loop. Raising it again before the loop has woken does nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
