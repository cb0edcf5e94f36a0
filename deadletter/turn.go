package deadletter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	defaultWait = 10 * time.Second

	// grace bounds a step that is finished even if the caller has left, because
	// stopping halfway would duplicate letters, reorder them or leave the lock.
	grace = 20 * time.Second

	// Every release must lock under the same name.
	lockPostfix = ".warren-lock"
)

// turn is the sole use of a queue. Letters that one reader holds are invisible
// to the next, who would take the rest for all there is.
type turn struct {
	Queue
	shape
	lock broker.Consumer // nil if it was refused and the risk accepted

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
				"so a second reader would hide letters and change their order", lockName(q.Name)))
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
		ctx, cancel := regardless(ctx)
		defer cancel()
		_ = t.lock.Close(ctx) // if it fails, the lock has gone with its connection
	}
}

// acquire takes the lock: an exclusive queue, which goes when its consumer or
// connection does. An argument that nobody else will pick keeps out those who
// share the connection.
func (q Queue) acquire(ctx context.Context) (broker.Consumer, error) {
	spec := topology.QueueSpec{
		Name: lockName(q.Name), Type: topology.Classic, Exclusive: true, AutoDelete: true,
		Arguments: topology.Arguments{
			argType: string(topology.Classic), "x-max-length": 1 + rand.Int64N(1<<53),
			"x-expires": grace.Milliseconds(), // in case no consumer follows
		},
	}
	try := func() (broker.Consumer, error) {
		ctx, cancel := regardless(ctx)
		defer cancel()
		if err := q.Broker.DeclareQueue(ctx, spec); err != nil {
			return nil, err
		}
		return q.Broker.Consume(ctx, spec.Name, 1, func(*broker.Delivery) {})
	}
	deadline := time.Now().Add(cmp.Or(q.Wait, defaultWait))
	// The broker logs each refusal, so it is asked less and less often.
	for pauses := wait.Backoff(10*time.Millisecond, time.Second); ; {
		lock, err := try()
		_, conflict := errors.AsType[*topology.ConflictError](err)
		switch {
		case !conflict && !errors.Is(err, topology.ErrLocked) && !errors.Is(err, topology.ErrNotFound):
			return lock, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("queue %q: %w; try again when they have finished", q.Name, ErrBusy)
		case !wait.Sleep(ctx, min(pauses.NextBackOff(), time.Until(deadline))):
			return nil, ctx.Err()
		}
	}
}

// lockName begins like the queue's name, so the same permissions tend to cover it.
func lockName(queue string) string {
	if len(queue+lockPostfix) > field.MaxName {
		queue = fmt.Sprintf("%.40s.%x", queue, sha256.Sum256([]byte(queue)))
	}
	return queue + lockPostfix
}

// regardless returns a context that outlasts ctx, for at most the grace period.
func regardless(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), grace)
}

// lingering returns a context that ends the grace period after ctx does.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	timer := time.AfterFunc(grace, cancel)
	timer.Stop()
	stop := context.AfterFunc(ctx, func() { timer.Reset(grace) })
	return later, func() {
		stop()
		timer.Stop()
		cancel()
	}
}
