package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/unclaimed"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	reclaimEvery = 3 * time.Minute
	// More messages than this go round again only when their number has changed.
	maxReclaimedBlindly = 1000
)

// reclaimRetries fetches the retries that came due while an exit was missing. It
// does so at the start, after a sweep has declared something again, and regularly,
// since somebody else may have declared the exit.
func (r *Reconciler) reclaimRetries(ctx context.Context) {
	for tried := 0; ctx.Err() == nil; {
		var regularly <-chan time.Time
		if len(r.queues(topology.RoleDelay)) > 0 {
			// The broker logs each question about a missing queue, so that one is not asked about regularly.
			state, err := r.broker.InspectQueue(ctx, topology.Unclaimed)
			if err == nil && r.mayChangeUnseen() {
				regularly = time.After(reclaimEvery)
			}
			if state.Messages > 0 && (state.Messages <= maxReclaimedBlindly || state.Messages != tried) && r.reclaim(ctx) {
				tried = state.Messages
			}
		}
		select {
		case <-regularly:
		case <-r.restored:
			tried = 0
			wait.Sleep(ctx, settleGrace) // some may still be on their way there
		case <-ctx.Done():
		}
	}
}

func (r *Reconciler) reclaim(ctx context.Context) (done bool) {
	lock, err := queuelock.Try(ctx, r.broker, topology.Unclaimed)
	if err == nil {
		defer lock.Release(ctx)
		err = unclaimed.Resend(ctx, r.broker)
	}
	if err != nil && !errors.Is(err, queuelock.ErrHeld) && ctx.Err() == nil {
		r.log.Warn("warren: cannot send on the messages in "+topology.Unclaimed, "error", err)
	}
	return err == nil
}
