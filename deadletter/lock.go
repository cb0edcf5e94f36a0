package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	defaultWait = 10 * time.Second

	// grace bounds a step that is finished even if the caller has left, because
	// stopping halfway would duplicate letters or change their order.
	grace = 20 * time.Second
)

// lockedQueue is a queue that one caller has to itself. The lock is needed because
// letters that one reader holds are invisible to the next, who would take the rest
// for all there is.
type lockedQueue struct {
	Queue
	traits
	lock *queuelock.Lock // nil if it was refused and the risk accepted

	total   int    // letters in the queue when it was locked
	removed int    // those of them that have been removed
	unsure  int    // see Report.Unsure
	mark    string // on the copies sent under this lock that could overtake the other letters

	skip func(*Letter) bool // if set, picks letters to leave out whatever the filter says
}

// open checks that reading the queue is safe, waits for its lock, and counts its letters.
func (q Queue) open(ctx context.Context, f Filter) (*lockedQueue, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	before, err := q.Broker.InspectQueue(ctx, q.Name) // or else findTraits would create it
	if err != nil {
		return nil, err
	}
	lq := &lockedQueue{Queue: q, mark: fmt.Sprintf("%016x", rand.Uint64())}
	if lq.traits, err = q.findTraits(ctx); err != nil {
		return nil, err
	}
	if lq.risk != "" && before.Messages > 0 && !q.AcceptRisk {
		return nil, q.risky(lq.risk)
	}
	lq.lock, err = q.awaitLock(ctx)
	if errors.Is(err, topology.ErrAccessRefused) {
		if err = nil; !q.AcceptRisk {
			err = q.risky(fmt.Sprintf("this user may not configure and read the lock, queue %q, "+
				"so a second reader would hide letters and change their order", queuelock.Name(q.Name)))
		}
	}
	if err != nil {
		return nil, err
	}
	state, err := q.Broker.InspectQueue(ctx, q.Name)
	if err == nil && state.Messages == 0 { // which is also what a quorum queue says when slow to answer
		state, err = q.Broker.InspectQueue(ctx, q.Name)
	}
	if lq.total = state.Messages; err == nil && lq.risk != "" && lq.total > 0 && !q.AcceptRisk {
		err = q.risky(lq.risk)
	}
	if err != nil {
		lq.unlock(ctx)
		return nil, err
	}
	q.progress(0, lq.total)
	return lq, nil
}

func (q Queue) risky(why string) error { return fmt.Errorf("queue %q: %w: %s", q.Name, ErrRisky, why) }

func (lq *lockedQueue) unlock(ctx context.Context) {
	if lq.lock != nil {
		lq.lock.Release(ctx)
	}
}

func (q Queue) awaitLock(ctx context.Context) (*queuelock.Lock, error) {
	deadline := time.Now().Add(cmp.Or(q.Wait, defaultWait))
	// The broker logs each refusal, so it is asked less and less often.
	for pauses := wait.Backoff(10*time.Millisecond, time.Second); ; {
		lock, err := queuelock.Try(ctx, q.Broker, q.Name)
		switch {
		case !errors.Is(err, queuelock.ErrHeld):
			return lock, err
		case !time.Now().Before(deadline):
			return nil, fmt.Errorf("queue %q: %w; try again when they have finished", q.Name, ErrBusy)
		case !wait.Sleep(ctx, min(pauses.NextBackOff(), time.Until(deadline))):
			return nil, ctx.Err()
		}
	}
}
