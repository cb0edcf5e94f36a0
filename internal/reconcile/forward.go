package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/internal/resend"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	forwardWindow = 256
	// settleGrace is how long a copy may take to be confirmed once shutdown has begun.
	settleGrace = 2 * time.Second

	// A message that a full queue refuses waits again, for half as long as the
	// queue has been full, within these bounds.
	minFullPause, maxFullPause = 250 * time.Millisecond, 4 * time.Second
	// fullAfter is how long a queue may refuse its retries before health shows it.
	fullAfter = 5 * time.Second
)

// forwarder brings due messages from a queue's exit to the queue.
//
// Left alone, the broker does that itself. But it tries a full queue again only
// after three minutes, and it cannot give back the priority that a message gave
// up for the wait. An exit offers each message to a consumer first, so whatever
// the forwarder does not take, or rejects, still goes the broker's way.
type forwarder struct {
	*Reconciler
	queue     string
	fullSince time.Time // zero while the queue takes what it is sent
}

// KeepRank is told of each message that a route receives. From the first whose
// priority is too high for the delay queues, the queue gets a forwarder.
func (r *Reconciler) KeepRank(m *broker.Message) {
	if m.Priority <= ladder.MaxPriority {
		return
	}
	if _, known := r.ranked.LoadOrStore(m.Queue, true); !known {
		r.forwardersChanged.raise()
	}
}

func (r *Reconciler) needsForwarder(q topology.QueueSpec) bool {
	_, ranked := r.ranked.Load(q.Name)
	ranked = ranked && q.Type == topology.Quorum || q.Arguments["x-max-priority"] != nil
	bounded := q.Arguments["x-max-length"] != nil || q.Arguments["x-max-length-bytes"] != nil
	return q.Delays && (bounded || ranked && release.PriorityDelaysExpiry(r.broker.Status().Version))
}

// runForwarders keeps a forwarder running for each queue of the plan that needs one.
func (r *Reconciler) runForwarders(ctx context.Context) {
	var forwarders sync.WaitGroup
	defer forwarders.Wait()
	running := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		previous := running
		running = map[string]context.CancelFunc{}
		for _, q := range r.queues(topology.RoleWork) {
			if stop, ok := previous[q.Name]; ok {
				running[q.Name] = stop
				delete(previous, q.Name)
			} else if r.needsForwarder(q) {
				ctx, stop := context.WithCancel(ctx)
				running[q.Name] = stop
				forwarders.Go(func() { (&forwarder{Reconciler: r, queue: q.Name}).run(ctx) })
			}
		}
		for queue, stop := range previous {
			stop()
			r.ranked.Delete(queue)
		}
		select {
		case <-r.forwardersChanged:
		case <-ctx.Done():
		}
	}
}

func (f *forwarder) run(ctx context.Context) {
	for ctx.Err() == nil {
		// The pause also lets the deletion of an exit finish. To consume from a
		// queue that is half deleted ends the connection.
		pause := time.Second
		if err := f.consume(ctx); errors.Is(err, topology.ErrAccessRefused) {
			f.log.Warn("warren: cannot read a queue's exit, so its retries may be late or lose their priority", "queue", f.queue, "error", err)
			pause = refusalPause
		}
		wait.Sleep(ctx, pause)
	}
}

// consume forwards messages until ctx or the subscription ends.
func (f *forwarder) consume(ctx context.Context) (err error) {
	due := make(chan *broker.Delivery, forwardWindow)
	var consumer broker.Consumer
	f.BetweenSweeps(func() {
		consumer, err = f.broker.Consume(ctx, ladder.ExitName(f.queue), forwardWindow, func(d *broker.Delivery) { due <- d })
	})
	if err != nil {
		return err
	}
	finish, cancel := wait.Outlast(ctx, settleGrace)
	defer cancel()
	defer func() { _ = consumer.Close(finish) }() // if it fails, the broker takes back what is held
	defer f.noteRoom()

	var roomAssumed <-chan time.Time // a refused message is overdue, so it has gone in, perhaps through another router
	for ctx.Err() == nil {
		select {
		case d := <-due:
			batch := []*broker.Delivery{d}
			for len(due) > 0 {
				batch = append(batch, <-due)
			}
			if pause := f.forward(finish, consumer, batch); pause > 0 {
				roomAssumed = time.After(pause + 2*time.Second)
			}
		case <-roomAssumed:
			f.noteRoom()
		case <-consumer.Done():
			return consumer.Err()
		case <-ctx.Done():
		}
	}
	return nil
}

// forward settles every delivery of the batch. It returns how long those that the
// queue refused will wait, or zero if there were none.
func (f *forwarder) forward(ctx context.Context, consumer broker.Consumer, batch []*broker.Delivery) time.Duration {
	send := func(batch []*broker.Delivery, delay time.Duration) (refused []*broker.Delivery) {
		copies := make([]*broker.Message, len(batch))
		for i, d := range batch {
			copies[i] = resend.Unchanged(&d.Message, f.queue)
			copies[i].Delay = delay
			if d.Headers[broker.HeaderAttempt] != nil { // it may be a retry of a queue that was retired into this one
				copies[i].Headers[broker.HeaderOriginalQueue] = f.queue
			}
		}
		for i, err := range broker.PublishEach(ctx, f.broker, copies...) {
			switch {
			case err == nil:
				consumer.Settle(batch[i].Tag, broker.Ack)
			case errors.Is(err, broker.ErrRefused) && delay == 0:
				refused = append(refused, batch[i])
			default:
				consumer.Settle(batch[i].Tag, broker.Reject)
			}
		}
		return refused
	}
	refused := send(batch, 0)
	if len(refused) == 0 {
		return 0
	}
	pause := min(max(f.noteFull()/2, minFullPause), maxFullPause)
	send(refused, pause)
	return pause
}

// noteFull records a refusal, and returns how long the queue has been full.
func (f *forwarder) noteFull() time.Duration {
	problem := fmt.Sprintf("queue %q is full, so its retries and delayed messages wait until it has room; "+
		"raise its MaxLength or MaxBytes, or consume it faster", f.queue)
	if f.fullSince.IsZero() {
		f.fullSince = time.Now()
		f.log.Warn("warren: retries are waiting for room", "queue", f.queue, "error", problem)
	}
	fullFor := time.Since(f.fullSince)
	if fullFor >= fullAfter {
		f.problems.set(f.source(), problem)
	}
	return fullFor
}

func (f *forwarder) noteRoom() {
	f.fullSince = time.Time{}
	f.problems.set(f.source(), "")
}

func (f *forwarder) source() string { return "forwarder of " + f.queue }
