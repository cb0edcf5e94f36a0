package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/resend"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	// The window starts small, and grows as far as the size of the messages allows.
	// Some providers close a connection that holds over 1,000.
	firstWindow, maxWindow = 4, 900
	maxHeldBytes           = 32 << 20

	idleAfter = 20 * time.Millisecond  // without a delivery, after which the queue is asked whether it is empty
	quietFor  = 500 * time.Millisecond // without an arrival, after which a queue counts as no longer fed
)

var errStillFed = errors.New("messages keep arriving, sent straight to the queue or through a binding that is not known; " +
	"some could be lost as it is deleted, so stop their publisher")

// transfer moves messages in order from a queue to a fanout exchange. It removes
// each only after its copy is confirmed.
type transfer struct {
	*session
	from, through string
	progress      Progress

	fromCompanion bool                  // from holds a router's copies of the messages of progress.Queue
	mayBeFed      bool                  // from is deleted only once it has stayed empty for a moment
	late          bool                  // the copies get migration.HeaderLate
	oneByOne      bool                  // each copy is confirmed before the next is sent
	whenFull      step                  // if set, is called when the target refuses a message
	edit          func(*broker.Message) // if set, changes each copy
	canReject     bool                  // from dead-letters a message that is rejected
	rejected      *int

	// These are set within subscribed.
	consumer   broker.Consumer
	deliveries chan *broker.Delivery
	gathered   []*broker.Delivery // these come before the deliveries
}

func (s *session) newTransfer(p Progress, from, through string) *transfer {
	return &transfer{session: s, from: from, through: through, progress: p, rejected: new(int)}
}

// drain moves messages until the queue is empty or is not there.
func (t *transfer) drain(ctx context.Context) error {
	for waitingSince := time.Now(); ; {
		// With no consumer, nothing is in transit and the count is exact.
		state, err := t.inspect(ctx, t.from)
		switch found, err := exists(err); {
		case !found || state == topology.QueueState{}:
			return err
		case state.Consumers > 0 && time.Since(waitingSince) > lockPatience:
			return fmt.Errorf("queue %q has another consumer; stop it", t.from)
		case state.Consumers > 0: // the broker may not have noticed yet that the last has left
			wait.Sleep(ctx, idleAfter)
			continue
		}
		if err := t.subscribed(t.moveReady)(ctx); err != nil {
			return err
		}
		waitingSince = time.Now()
	}
}

// moveReady moves messages until none is ready.
func (t *transfer) moveReady(ctx context.Context) error {
	expected, onSchedule := t.progress.Total, time.Now()
	for {
		moved, err := t.moveBatch(ctx)
		switch {
		case err != nil:
			return err
		case moved == 0:
			if state, err := t.inspect(ctx, t.from); err != nil || state.Messages == 0 {
				return err
			}
		case t.progress.Done-moved < expected:
			onSchedule = time.Now()
		case time.Since(onSchedule) > t.Wait:
			return errStillFed
		}
	}
}

// drainAndDelete moves every message, and deletes the queue. Only the deletion is
// proof that none is left.
func (t *transfer) drainAndDelete(ctx context.Context) error {
	var emptyFirst time.Time
	for {
		if err := t.drain(ctx); err != nil {
			return err
		}
		emptyFirst = cmp.Or(emptyFirst, time.Now())
		if t.mayBeFed {
			wait.Sleep(ctx, quietFor/2)
		}
		if err := t.broker.DeleteEmptyQueue(ctx, t.from); !errors.Is(err, topology.ErrInUse) {
			return err
		} else if time.Since(emptyFirst) > t.Wait {
			return errStillFed
		}
	}
}

// awaitQuiet returns once nothing has arrived in queue for a moment.
func (s *session) awaitQuiet(ctx context.Context, queue string) error {
	before, err := s.inspect(ctx, queue)
	for tries := 0; err == nil && tries < 6; tries++ {
		wait.Sleep(ctx, quietFor)
		var now topology.QueueState
		if now, err = s.inspect(ctx, queue); err == nil && now.Messages <= before.Messages {
			return nil
		}
		before = now
	}
	if err != nil {
		return err
	}
	return errStillFed
}

// subscribed returns a step that consumes from the queue while it does the steps
// given, which may call moveBatch.
func (t *transfer) subscribed(steps ...step) step {
	return func(ctx context.Context) error {
		state, err := t.inspect(ctx, t.from)
		if err != nil {
			return err
		}
		t.progress.Total = t.progress.Done + state.Messages
		t.report(t.progress)

		// Deliveries that are held do not count against a new window, so there is room for several.
		deliveries := make(chan *broker.Delivery, 2*maxReturned)
		t.deliveries = deliveries
		if t.consumer, err = t.broker.Consume(ctx, t.from, firstWindow, func(d *broker.Delivery) { deliveries <- d }); err != nil {
			return err
		}
		if err = t.gatherReturned(ctx, state.Messages); err == nil {
			err = inTurn(ctx, steps...)
		}
		closing, cancel := wait.Outlast(ctx, 3*time.Second) // or else confirmed copies would be made again
		defer cancel()
		return cmp.Or(err, t.consumer.Close(closing))
	}
}

// catchUp moves messages from a queue that is being fed, until few are left or
// their number no longer falls.
func (t *transfer) catchUp(ctx context.Context) error {
	const few, mustFallWithin = 10, 5 * time.Second
	for least, leastAt := math.MaxInt, time.Now(); time.Since(leastAt) < mustFallWithin; {
		if _, err := t.moveBatch(ctx); err != nil {
			return err
		}
		state, err := t.inspect(ctx, t.from)
		left := state.Messages + len(t.deliveries)
		if err != nil || left <= few {
			return err
		} else if left < least {
			least, leastAt = left, time.Now()
		}
	}
	return nil
}

// during returns a step that moves messages while it does the steps given.
func (t *transfer) during(steps ...step) step {
	return func(ctx context.Context) error {
		stepsCtx, stop := context.WithCancel(ctx)
		defer stop()
		done := make(chan error, 1)
		go func() { done <- inTurn(stepsCtx, steps...) }()
		for len(done) == 0 {
			if _, err := t.moveBatch(ctx); err != nil {
				stop()
				return cmp.Or(err, <-done)
			}
		}
		return <-done
	}
}

// moveBatch moves the messages that have been delivered, and returns how many
// they were. It waits a moment for the first.
func (t *transfer) moveBatch(ctx context.Context) (int, error) {
	batch := t.gathered
	if t.gathered = nil; len(batch) == 0 {
		select {
		case d := <-t.deliveries:
			batch = append(batch, d)
		case <-time.After(idleAfter):
			return 0, nil
		case <-t.consumer.Done():
			return 0, t.consumer.Err()
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	for len(t.deliveries) > 0 {
		batch = append(batch, <-t.deliveries)
	}
	t.fitWindow(batch)
	return len(batch), t.move(ctx, batch)
}

// fitWindow fits the window to the size of the latest messages. That takes effect
// only if there is a backlog.
func (t *transfer) fitWindow(batch []*broker.Delivery) {
	size := 0
	for _, d := range batch {
		size += len(d.Body)
	}
	window := t.consumer.Window()
	fitting := min(max(maxHeldBytes/(size/len(batch)+1), 1), maxWindow, 16*window)
	filled := 2*len(batch) >= window || t.progress.Total-t.progress.Done > 2*window
	if filled && fitting >= 2*window || fitting <= window/2 || window > maxWindow {
		t.consumer.Resize(fitting)
	}
}

// move sends a batch, and waits for room if it must.
func (t *transfer) move(ctx context.Context, batch []*broker.Delivery) error {
	for lastAccepted := time.Now(); len(batch) > 0; {
		n := len(batch)
		if t.oneByOne {
			n = 1
		}
		refused, err := t.send(ctx, batch[:n])
		if err != nil {
			return err
		}
		if batch = append(refused, batch[n:]...); len(refused) == 0 {
			lastAccepted = time.Now()
			continue
		}
		if time.Since(lastAccepted) > t.Wait {
			return fmt.Errorf("messages wait in %q, because the queue that they move to is full; have a consumer make room", t.from)
		}
		t.oneByOne = true // as room comes, a later message could get it first
		if t.whenFull != nil {
			if err := t.whenFull(ctx); err != nil {
				return err
			}
		}
		wait.Sleep(ctx, 50*time.Millisecond)
	}
	return nil
}

// send publishes a copy of each delivery, and returns those that a full queue refused.
func (t *transfer) send(ctx context.Context, batch []*broker.Delivery) (refused []*broker.Delivery, err error) {
	copies := make([]*broker.Message, len(batch))
	for i, d := range batch {
		copies[i] = t.copyOf(d)
	}
	for i, failure := range broker.PublishEach(ctx, t.broker, copies...) {
		switch d := batch[i]; {
		case failure == nil:
			t.consumer.Settle(d.Tag, broker.Ack)
			t.progress.Done++
		case errors.Is(failure, broker.ErrRefused):
			refused = append(refused, d)
		case errors.Is(failure, broker.ErrInvalid) && t.canReject:
			t.consumer.Settle(d.Tag, broker.Reject)
			*t.rejected++
		case err == nil:
			err = fmt.Errorf("message %q in %q cannot be moved: %w", d.ID, t.from, failure)
		}
	}
	t.progress.Total = max(t.progress.Total, t.progress.Done)
	t.report(t.progress)
	return refused, err
}

// copyOf returns d as it is sent again. Unlike a forwarded message, it keeps its
// attempts and its record of failure.
func (t *transfer) copyOf(d *broker.Delivery) *broker.Message {
	if ladder.Owns(d.Exchange) { // a retry that came here in place of its queue's exit
		return resend.Unchanged(&d.Message, t.progress.Queue)
	}
	if t.fromCompanion {
		brokerkit.Arrive(d, t.progress.Queue)
	}
	m := d.Message
	m.Headers = maps.Clone(d.Headers)
	m.Exchange, m.Queue, m.Attempt, m.Redelivered, m.UserID = t.through, "", 0, false, ""
	if d.UserID != "" { // only its own user may send that
		m.Headers[broker.HeaderOriginalUserID] = d.UserID
	}
	migration.Origin{Exchange: d.Exchange, Attempt: d.Attempt}.Record(m.Headers)
	if delete(m.Headers, migration.HeaderLate); t.late {
		m.Headers[migration.HeaderLate] = rand.Int64()
	}
	if t.edit != nil {
		t.edit(&m)
	}
	return &m
}
