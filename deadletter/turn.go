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
	// stopping halfway would duplicate letters, reorder them or leave the lock.
	grace = 20 * time.Second
)

// turn is the sole use of a queue. Letters that one reader holds are invisible
// to the next, who would take the rest for all there is.
type turn struct {
	Queue
	shape
	lock *queuelock.Lock // nil if it was refused and the risk accepted

	total int    // letters in the queue when the turn began
	gone  int    // those of them that have been removed
	mark  string // on the copies sent in this turn that could overtake them

	passOver func(*Letter) bool // if set, picks letters to leave out whatever the filter says
}

func (q Queue) takeTurn(ctx context.Context, f Filter) (*turn, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	before, err := q.Broker.InspectQueue(ctx, q.Name) // or else shape would create it
	if err != nil {
		return nil, err
	}
	t := &turn{Queue: q, mark: fmt.Sprintf("%016x", rand.Uint64())}
	if t.shape, err = q.shape(ctx); err != nil {
		return nil, err
	}
	if t.risk != "" && before.Messages > 0 && !q.AcceptRisk {
		return nil, q.risky(t.risk)
	}
	t.lock, err = q.acquire(ctx)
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
	if t.total = state.Messages; err == nil && t.risk != "" && t.total > 0 && !q.AcceptRisk {
		err = q.risky(t.risk)
	}
	if err != nil {
		t.end(ctx)
		return nil, err
	}
	return t, nil
}

func (q Queue) risky(why string) error { return fmt.Errorf("queue %q: %w: %s", q.Name, ErrRisky, why) }

func (t *turn) end(ctx context.Context) {
	if t.lock != nil {
		t.lock.Release(ctx)
	}
}

// acquire waits for the lock on the queue.
func (q Queue) acquire(ctx context.Context) (*queuelock.Lock, error) {
	deadline := time.Now().Add(cmp.Or(q.Wait, defaultWait))
	// The broker logs each refusal, so it is asked less and less often.
	for pauses := wait.Backoff(10*time.Millisecond, time.Second); ; {
		lock, err := queuelock.Try(ctx, q.Broker, q.Name)
		switch {
		case !errors.Is(err, queuelock.ErrHeld):
			return lock, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("queue %q: %w; try again when they have finished", q.Name, ErrBusy)
		case !wait.Sleep(ctx, min(pauses.NextBackOff(), time.Until(deadline))):
			return nil, ctx.Err()
		}
	}
}

// regardless returns a context that outlasts ctx, for at most the grace period.
func regardless(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), grace)
}

// lingering returns a context that ends the grace period after ctx does.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Outlast(ctx, grace)
}
