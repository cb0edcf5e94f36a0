package console

import (
	"context"
	"net/http"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/snapshot"
)

type lookRequest struct {
	Queue      string `json:"queue"`
	Again      bool   `json:"again"` // even if there is a snapshot
	AcceptRisk bool   `json:"acceptRisk"`
}

// startLook joins the look that is under way, if there is one.
func (c *Console) startLook(r *http.Request) (struct{}, error) {
	req, err := readJSON[lookRequest](r, maxRequest)
	if err != nil {
		return struct{}{}, err
	}
	q, err := c.deadLetterQueue(req.Queue)
	if err != nil {
		return struct{}{}, err
	}
	if req.AcceptRisk && c.readOnly {
		return struct{}{}, refusal(http.StatusForbidden, "This console is read-only, and a look at this queue may delete letters.")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if q.snapshot != nil && !req.Again {
		return struct{}{}, nil
	}
	return struct{}{}, c.look(q, req.AcceptRisk)
}

// look starts a look at q unless one is under way. The caller holds mu.
func (c *Console) look(q *queue, acceptRisk bool) error {
	if q.look != nil && !q.look.ended() {
		return nil
	}
	l := &look{task: newTask(actionLook, q), console: c}
	if err := c.start(l.task, l, acceptRisk); err != nil {
		return err
	}
	q.look = l.task
	return nil
}

// look reads a queue into a new snapshot.
type look struct {
	*task
	console  *Console
	snapshot *snapshot.Snapshot // nil until it has the queue; viewers keep the old one that long
}

func (l *look) run(ctx context.Context, q deadletter.Queue) error {
	return q.Browse(ctx, deadletter.Filter{}, func(letter *deadletter.Letter) error { return l.snapshot.Add(letter) })
}

func (l *look) progressed() {
	if l.snapshot == nil {
		l.snapshot, l.queue.unread = snapshot.New(), 0
		l.console.setSnapshot(l.queue, l.snapshot)
	}
}

func (l *look) finish() []string {
	if l.state == stateRisky {
		l.queue.risk = l.outcome[0]
	}
	if l.snapshot == nil {
		return nil
	}
	defer l.snapshot.Release()
	if l.state == stateDone {
		l.queue.depth.setExact(l.snapshot.Len()) // some may have expired since they were counted
	} else {
		l.queue.unread = max(l.total-l.snapshot.Len(), 0)
	}
	return nil
}
