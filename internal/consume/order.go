package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// Within one subscription the backlog keeps the order of keys. This file keeps it
// from one subscription to the next, which may be another instance's.

// standbyPoll is the longest between two looks of an instance that waits for its turn.
const standbyPoll = 500 * time.Millisecond

var errNotAlone = errors.New("another consumer has joined the queue")

// LockSubject returns the subject of the lock that the consumer of an ordered queue holds.
func LockSubject(queue string) string { return queue + ".order" }

// awaitSoleUse is the [Permit] of an ordered route. It takes the queue's lock, and
// then waits until the queue has no consumer: only then has the broker taken back
// all that the last one held. That also waits for instances that take no lock.
func (r *Route) awaitSoleUse(ctx context.Context, waiting func(string)) (grant Grant, err error) {
	q := &r.config.Queue
	var lock *queuelock.Lock
	defer func() {
		if err != nil && lock != nil {
			lock.Release(ctx)
		}
	}()
	began, pauses := time.Now(), wait.Backoff(10*time.Millisecond, standbyPoll)
	r.deadConsumers = false
	nodeDown := false
	for free, probed := true, began; ; {
		// The broker logs each refusal, so the lock is tried only when it may be free.
		lockless := false
		if lock == nil && free {
			lock, err = queuelock.Try(ctx, r.config.Broker, LockSubject(q.Name))
			switch lockless = errors.Is(err, topology.ErrAccessRefused); {
			case lockless && !q.SingleActiveConsumer:
				return grant, fmt.Errorf("OrderBy needs instances to take turns: let this user configure and read queue %q, "+
					"or give the queue SingleActiveConsumer: %w", queuelock.Name(LockSubject(q.Name)), err)
			case err != nil && !lockless && !errors.Is(err, queuelock.ErrHeld):
				return grant, err
			}
		}
		state, err := r.inspect(ctx, q.Name)
		if err == nil && (state.Messages > 0 || state.Consumers == 0) && time.Since(probed) > AbandonedPoll && !nodeDown {
			lock, nodeDown = r.takeOver(ctx, lock)
			if probed = time.Now(); nodeDown {
				state, err = r.inspect(ctx, q.Name)
			}
		}
		r.deadConsumers = nodeDown && state.Consumers == 1
		switch free = state.Consumers == 0 || r.deadConsumers; {
		case err != nil:
			return grant, err
		case free && lockless:
			return grant, nil
		case free && lock != nil:
			return Grant{Revoked: lock.Lost(), Release: func() { lock.Release(ctx) }}, nil
		case nodeDown:
			waiting("earlier messages are held through a broker node that is down, until it returns or is removed from the cluster")
		case lock == nil:
			waiting("another instance has its turn on the queue")
		case time.Since(began) > standbyPoll:
			waiting("the queue has a consumer that does not take turns, and order needs it to stop first")
		}
		if !wait.Sleep(ctx, pauses.NextBackOff()) {
			return grant, ctx.Err()
		}
	}
}

// checkSoleConsumer fails if another consumer has started at the same time as this one.
func (r *Route) checkSoleConsumer(ctx context.Context) error {
	state, err := r.inspect(ctx, r.config.Queue.Name)
	if err == nil && state.Consumers > 1 && !r.config.Queue.AutoDelete && !r.deadConsumers {
		return errNotAlone
	}
	return err
}

// gatherInOrder puts a delivery in its place among those that have arrived while s
// opens. The caller holds the lock.
//
// A quorum queue puts the messages that it takes back behind those that it took back
// before. A consumer that took only some of them therefore leaves earlier messages
// behind later ones. But those earlier ones have then been returned more often, so
// a stable sort by that count restores the order.
func (r *Route) gatherInOrder(s *subscription, j *job) {
	if slices.ContainsFunc(s.dropped, func(d dropped) bool { return d.returns >= j.returns() }) {
		r.drop(s, j)
		return
	}
	at := sort.Search(len(s.gathered), func(i int) bool { return s.gathered[i].returns() < j.returns() })
	s.gathered = slices.Insert(s.gathered, at, j)
	for last := len(s.gathered) - 1; last >= 0 && r.overflows(s.gathered[last]); last-- {
		r.drop(s, s.gathered[last])
		s.gathered = slices.Delete(s.gathered, last, last+1)
	}
}

// leavesInOrder reports whether closing s, with this many jobs left, returns only
// dropped deliveries and returns them in order. Then the next subscription need not
// gather them, for which it would have no memory.
func (s *subscription) leavesInOrder(jobs int) bool {
	slices.SortFunc(s.dropped, func(a, b dropped) int { return cmp.Compare(a.tag, b.tag) })
	return s.phase == open && s.overflowed() && jobs == 0 && (s.sawFresh || !s.skippedGathering) &&
		slices.IsSortedFunc(s.dropped, func(a, b dropped) int { return b.returns - a.returns })
}
