package console

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/snapshot"
	"github.com/warren/warren/topology"
)

// snapshotLife is how long a snapshot is kept once no page is open on it.
const snapshotLife = 30 * time.Minute

// queue is what the console knows of one queue.
type queue struct {
	name  string
	dead  bool // it holds dead letters; of a work queue only the depth is shown
	depth depth

	slot     chan struct{} // full while a task has the queue
	look     *task         // the latest
	risk     string        // why reading the queue may harm it, if a look has said so
	snapshot *snapshot.Snapshot
	unread   int // letters that were in the queue at the snapshot's look, and are not in it
	expiry   *time.Timer
}

func queuesOf(plan *topology.Plan) (queues []*queue) {
	dead := deadletter.Names(plan)
	for _, q := range plan.Queues {
		if q.Role != topology.RoleDelay && !q.Exclusive {
			queues = append(queues, &queue{name: q.Name, dead: slices.Contains(dead, q.Name), slot: make(chan struct{}, 1)})
		}
	}
	slices.SortFunc(queues, func(a, b *queue) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(queues, func(a, b *queue) bool { return a.name == b.name })
}

func (c *Console) deadLetterQueue(name string) (*queue, error) {
	i := slices.IndexFunc(c.queues, func(q *queue) bool { return q.dead && q.name == name })
	if i < 0 {
		return nil, refusal(http.StatusNotFound, "%.255q is not one of this console's dead-letter queues.", name)
	}
	return c.queues[i], nil
}

// holdSnapshot returns the snapshot of the named queue, which the caller must release.
func (c *Console) holdSnapshot(name string) (*queue, *snapshot.Snapshot, error) {
	q, err := c.deadLetterQueue(name)
	if err != nil {
		return nil, nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if q.snapshot == nil {
		return nil, nil, refusal(http.StatusConflict, "This queue has not been read yet. Look at it first.")
	}
	q.keepSnapshot()
	q.snapshot.Hold()
	return q, q.snapshot, nil
}

// setSnapshot makes s the snapshot that all viewers of q share. The caller holds mu.
func (c *Console) setSnapshot(q *queue, s *snapshot.Snapshot) {
	q.dropSnapshot()
	s.Hold()
	q.snapshot, q.expiry = s, time.AfterFunc(snapshotLife, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if q.snapshot == s {
			q.dropSnapshot()
		}
	})
}

// keepSnapshot puts off the snapshot's expiry.
func (q *queue) keepSnapshot() {
	if q.snapshot != nil {
		q.expiry.Reset(snapshotLife)
	}
}

func (q *queue) dropSnapshot() {
	if q.snapshot != nil {
		q.expiry.Stop()
		q.snapshot.Release()
		q.snapshot = nil
	}
}
