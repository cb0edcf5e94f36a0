package console

import (
	"net/http"
	"slices"
	"time"

	"github.com/warren/warren/broker"
)

// countPatience is how long an overview waits for fresh depths before it gives the last ones.
const countPatience = 200 * time.Millisecond

// overviewView is what every page polls for.
type overviewView struct {
	Now      time.Time     `json:"now"`
	Broker   broker.Status `json:"broker"`
	ReadOnly bool          `json:"readOnly"`
	Counted  bool          `json:"counted"` // the depths have just been asked for
	Queues   []queueView   `json:"queues"`
	Tasks    []taskView    `json:"tasks"` // replays and discards, the newest first
}

type queueView struct {
	Name      string        `json:"name"`
	Dead      bool          `json:"dead"`
	Depth     depthState    `json:"depth"`
	Messages  int           `json:"messages"`
	Consumers int           `json:"consumers"`
	Growth    int           `json:"growth"`
	Look      *taskView     `json:"look,omitempty"`
	Snapshot  *snapshotView `json:"snapshot,omitempty"`
}

type snapshotView struct {
	ID      string    `json:"id"`
	Taken   time.Time `json:"taken"`
	Letters int       `json:"letters"`
	Unread  int       `json:"unread"`
	Arrived int       `json:"arrived"` // since the look; negative if more have left
}

// overview also keeps the snapshot of the queue that the page has open.
func (c *Console) overview(r *http.Request) (*overviewView, error) {
	counted, err := c.countDepths()
	if err != nil {
		return nil, err
	}
	v := &overviewView{ReadOnly: c.readOnly, Queues: []queueView{}, Tasks: []taskView{}}
	select {
	case <-counted:
		v.Counted = true
	case <-time.After(countPatience):
	}
	v.Now, v.Broker = time.Now(), c.broker.Status()

	c.mu.Lock()
	defer c.mu.Unlock()
	open := r.URL.Query().Get("queue")
	for _, q := range c.queues {
		if q.name == open {
			q.keepSnapshot()
		}
		v.Queues = append(v.Queues, q.view(v.Broker))
	}
	for _, ch := range slices.Backward(c.changes) {
		v.Tasks = append(v.Tasks, ch.view(v.Broker))
	}
	return v, nil
}

func (q *queue) view(status broker.Status) queueView {
	d := &q.depth
	v := queueView{Name: q.name, Dead: q.dead, Depth: d.state, Messages: d.messages, Consumers: d.consumers, Growth: d.growth()}
	if q.look != nil {
		v.Look = new(q.look.view(status))
	}
	if s := q.snapshot; s != nil {
		v.Snapshot = &snapshotView{ID: s.ID, Taken: s.Taken, Letters: s.Len(), Unread: q.unread}
		if d.state == depthExact && (q.look.ended() || !d.reading) {
			v.Snapshot.Arrived = d.messages - v.Snapshot.Letters - q.unread
		}
	}
	return v
}
