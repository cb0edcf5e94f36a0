package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/topology"
)

// maxWait is how long a task may wait to begin: for another task, another process or the broker.
const maxWait = 15 * time.Minute

var (
	errStopped = errors.New("stopped")
	errWaited  = errors.New("waited too long")
)

type action string

const (
	actionLook    action = "look"
	actionReplay  action = "replay"
	actionDiscard action = "discard"
)

type taskState string

const (
	stateProposed taskState = "proposed" // nobody has confirmed it yet
	stateWaiting  taskState = "waiting"
	stateRunning  taskState = "running"
	stateStopping taskState = "stopping"

	// These are the ends.
	stateDone    taskState = "done"
	stateStopped taskState = "stopped"
	stateFailed  taskState = "failed"
	stateRisky   taskState = "risky" // it did nothing, as reading the queue may harm it
)

// task is work that goes through a queue. It belongs to the console, not to the
// request that started it.
type task struct {
	id     string
	action action
	queue  *queue
	user   string
	cancel context.CancelCauseFunc

	state       taskState
	waitingFor  string
	read, total int // letters of the queue
	endedAt     time.Time
	outcome     []string // sentences, once it has ended
}

func newTask(a action, q *queue) *task {
	return &task{id: rand.Text(), action: a, queue: q, state: stateProposed}
}

func (t *task) ended() bool { return !t.endedAt.IsZero() }

// job is what a look does differently from a change.
type job interface {
	// run goes through the queue.
	run(context.Context, deadletter.Queue) error

	// progressed is called with mu held as run goes on.
	progressed()

	// finish is called with mu held once the task has its last state. It returns
	// the sentences that say what was done.
	finish() []string
}

// start runs j as the task t. The caller holds mu.
func (c *Console) start(t *task, j job, acceptRisk bool) error {
	ctx, cancel := context.WithCancelCause(c.ctx)
	err := c.spawn(func() {
		defer cancel(nil)
		c.run(ctx, t, j, acceptRisk)
	})
	if err != nil {
		cancel(nil)
		return err
	}
	t.cancel, t.state = cancel, stateWaiting
	return nil
}

func (c *Console) run(ctx context.Context, t *task, j job, acceptRisk bool) {
	impatience := time.AfterFunc(maxWait, func() { t.cancel(errWaited) })
	defer impatience.Stop()
	waitFor := func(whom string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		t.waitingFor = whom
	}
	end := func(err error) {
		status := c.broker.Status()
		c.mu.Lock()
		defer c.mu.Unlock()
		t.end(ctx, err, status)
		t.outcome = append(j.finish(), t.outcome...)
	}

	waitFor("another task on this queue")
	select {
	case t.queue.slot <- struct{}{}:
		defer func() { <-t.queue.slot }()
	case <-ctx.Done():
		end(ctx.Err())
		return
	}
	waitFor("")
	depth, begun := &t.queue.depth, false
	q := deadletter.Queue{Broker: c.broker, Name: t.queue.name, AcceptRisk: acceptRisk, Wait: time.Nanosecond}
	q.Progress = func(read, total int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !begun {
			impatience.Stop()
			depth.setExact(total)
			begun, depth.reading, depth.reads = true, true, depth.reads+1
		}
		if t.read, t.total = read, total; t.state == stateWaiting {
			t.state = stateRunning
		}
		j.progressed()
	}
	err := j.run(ctx, q)
	if errors.Is(err, deadletter.ErrBusy) && !begun {
		waitFor("someone else who is reading this queue")
		q.Wait = maxWait
		err = j.run(ctx, q)
	}
	end(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	depth.reading = false
}

// end gives t its last state, and says in plain words what cut it short.
func (t *task) end(ctx context.Context, err error, status broker.Status) {
	t.endedAt, t.state = time.Now(), stateFailed
	var why string
	switch cause := context.Cause(ctx); {
	case err == nil:
		t.state = stateDone
		return
	case errors.Is(err, deadletter.ErrRisky):
		t.state, why = stateRisky, sentence(err)
	case errors.Is(cause, errStopped):
		t.state, why = stateStopped, "It was stopped."
	case errors.Is(cause, errWaited):
		why = fmt.Sprintf("It could not begin within %.0f minutes, and gave up.", maxWait.Minutes())
	case cause != nil:
		t.state, why = stateStopped, "It was stopped because the console is shutting down."
	case errors.Is(err, topology.ErrAccessRefused):
		why = "The broker refused. The console's login to it has expired, or lacks a permission. " + sentence(err)
	case !status.Connected:
		why = "The connection to the broker was lost."
	default:
		why = sentence(err)
	}
	t.outcome = []string{why}
}

func sentence(err error) string {
	text := display.Line(err.Error())
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(text[size:], ".") + "."
}

func (c *Console) stopTask(r *http.Request) (struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var t *task
	if ch := findChange(c.changes, r.PathValue("id")); ch != nil {
		t = ch.task
	}
	for _, q := range c.queues {
		if q.look != nil && q.look.id == r.PathValue("id") {
			t = q.look
		}
	}
	if t == nil {
		return struct{}{}, refusal(http.StatusNotFound, "The console knows of no such task.")
	}
	if !t.ended() {
		t.state = stateStopping
		t.cancel(errStopped)
	}
	return struct{}{}, nil
}

type taskView struct {
	ID      string    `json:"id"`
	Action  action    `json:"action"`
	Queue   string    `json:"queue"`
	User    string    `json:"user,omitempty"`
	State   taskState `json:"state"`
	Delay   string    `json:"delay,omitempty"` // what holds it up
	Read    int       `json:"read"`
	Total   int       `json:"total"`
	EndedAt time.Time `json:"endedAt,omitzero"`
	Outcome []string  `json:"outcome,omitempty"`

	// These are of a replay or discard.
	Chosen int  `json:"chosen"`
	Done   int  `json:"done"`
	Whole  bool `json:"whole"` // it did all that was asked
}

func (t *task) view(status broker.Status) taskView {
	v := taskView{
		ID: t.id, Action: t.action, Queue: t.queue.name, User: display.Line(t.user), State: t.state,
		Read: t.read, Total: t.total, EndedAt: t.endedAt, Outcome: t.outcome,
	}
	switch {
	case t.ended():
	case !status.Connected:
		v.Delay = "Waiting for the connection to the broker."
	case t.state == stateWaiting && t.waitingFor != "":
		v.Delay = "Waiting for " + t.waitingFor + "."
	case status.Blocked != "" && t.action == actionReplay:
		v.Delay = fmt.Sprintf("Waiting for the broker's alarm (%s) to end.", display.Line(status.Blocked))
	case t.state == stateStopping:
		v.Delay = "Putting the other letters back in order."
	}
	return v
}
