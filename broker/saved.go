package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	// RabbitMQ confirms a new quorum queue before it has written the queue's name
	// to disk, which it does after two half-second ticks. A lone node that is
	// killed in between brings the queue back empty, and it never answers again.
	// Nothing in AMQP tells when the name is written, so Warren waits.
	saveTime = 1250 * time.Millisecond

	// maxDeclaring bounds the declarations under way. The waits after them are not
	// bounded, so those of a whole topology overlap.
	maxDeclaring = 8

	// answerTime is how long a new queue has to answer after a lost connection.
	answerTime = 10 * time.Second
)

// Disposable says that the broker's data need not survive a crash, as in most
// tests. Declaring then does not wait a second for new quorum queues to be saved.
func Disposable() Option {
	return optionFunc(func(o *options) { o.disposable = true })
}

// newQueues knows the quorum queues that a Conn has just made.
type newQueues struct {
	disposable bool
	declaring  chan struct{} // holds a value for each declaration under way
	savedAt    sync.Map      // a time.Time by queue, until that time has passed
}

// awaitSaved returns at once, unless the Conn has just made the queue.
func (n *newQueues) awaitSaved(ctx context.Context, queue string) error {
	if at, isNew := n.savedAt.Load(queue); isNew {
		if !wait.Sleep(ctx, time.Until(at.(time.Time))) {
			return fmt.Errorf("waiting for the broker to save the new queue %q: %w", queue, ctx.Err())
		}
		n.savedAt.CompareAndDelete(queue, at)
	}
	return nil
}

// mayBeQuorum allows for a vhost whose default type is quorum.
func mayBeQuorum(q topology.QueueSpec) bool {
	kind := q.Arguments["x-queue-type"]
	return kind == string(topology.Quorum) || kind == nil && q.Durable && !q.Exclusive && !q.AutoDelete
}

// declareAndSave calls declare. If that makes a quorum queue, it returns only once
// the queue would survive a crash of the broker.
func (c *Conn) declareAndSave(ctx context.Context, q topology.QueueSpec, declare func() error) error {
	select {
	case c.newQueues.declaring <- struct{}{}:
	case <-ctx.Done():
		return describe("queue", q.Name, ctx.Err())
	}
	isNew := false
	if mayBeQuorum(q) && !c.newQueues.disposable {
		_, err := c.InspectQueue(ctx, q.Name)
		isNew = err != nil
	}
	reconnects := c.consuming.status().Reconnects
	err := declare()
	<-c.newQueues.declaring
	if err != nil {
		return err
	}
	if isNew {
		c.newQueues.savedAt.Store(q.Name, time.Now().Add(saveTime))
	}
	if err := c.newQueues.awaitSaved(ctx, q.Name); err != nil || !isNew {
		return err
	}
	if now := c.consuming.status(); now.Connected && now.Reconnects == reconnects {
		return nil
	}
	return c.checkSurvived(ctx, q.Name)
}

// checkSurvived looks at a new queue after a lost connection, which may have been a crash.
func (c *Conn) checkSurvived(ctx context.Context, queue string) error {
	if _, err := c.InspectQueue(ctx, queue); err != nil { // this also waits for the broker to be back
		return err
	}
	patience, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	for {
		err := c.readIfIdle(patience, queue)
		if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, topology.ErrAccessRefused) {
			return nil
		}
		if !wait.Sleep(patience, time.Second) {
			return fmt.Errorf("queue %q does not answer, as happens when the broker is killed just after making it; "+
				"remove it with rabbitmqctl delete_queue, and declare it again: %w", queue, err)
		}
	}
}
