// Package queuelock is a lock that processes share through a broker. The lock is
// an exclusive queue, which goes when its consumer or its connection does.
package queuelock

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// Postfix ends the name of every lock's queue. Every release must lock under the same name.
const Postfix = ".warren-lock"

// Taking and releasing a lock go on for this long after the caller has left,
// because stopping halfway would leave the lock taken until it expires.
const grace, expiry = 3 * time.Second, 20 * time.Second

// ErrHeld means that somebody else has the lock.
var ErrHeld = errors.New("somebody else holds the lock")

// Name returns the queue that is the lock on subject. It begins like the subject,
// so that the same permissions tend to cover it.
func Name(subject string) string { return field.Postfixed(subject, Postfix) }

// Lock is a lock that is held.
type Lock struct{ consumer broker.Consumer }

// Try takes the lock on subject, or returns ErrHeld. The broker logs each
// refusal, so a caller that waits should ask seldom. The user needs permission to
// configure and read the queue [Name](subject).
func Try(ctx context.Context, b broker.Broker, subject string) (*Lock, error) {
	spec := topology.QueueSpec{
		Name: Name(subject), Type: topology.Classic, Exclusive: true, AutoDelete: true,
		Arguments: topology.Arguments{
			"x-queue-type": string(topology.Classic),
			"x-max-length": 1 + rand.Int64N(1<<53), // keeps out those who share the connection
			"x-expires":    expiry.Milliseconds(),  // in case no consumer follows
		},
	}
	if b.Status().Connected { // in an outage there is nothing to finish
		var cancel context.CancelFunc
		ctx, cancel = wait.Outlast(ctx, grace)
		defer cancel()
	}
	var consumer broker.Consumer
	reconnects := b.Status().Reconnects
	err := b.DeclareQueue(ctx, spec)
	if err == nil {
		started := make(chan struct{})
		consumer, err = b.Consume(ctx, spec.Name, 1, func(probe *broker.Delivery) { // see Abandoned
			if <-started; consumer != nil {
				consumer.Settle(probe.Tag, broker.Ack)
			}
		})
		close(started)
	}
	if err == nil && b.Status().Reconnects != reconnects {
		// The queue may be one that another user of the new connection has made.
		if err = b.DeclareQueue(ctx, spec); err != nil {
			_ = consumer.Close(ctx)
		}
	}
	_, conflict := errors.AsType[*topology.ConflictError](err)
	switch {
	case conflict, errors.Is(err, topology.ErrLocked), errors.Is(err, topology.ErrNotFound):
		return nil, ErrHeld
	case err != nil:
		return nil, err
	}
	return &Lock{consumer}, nil
}

// Lost is closed once the lock is no longer held.
func (l *Lock) Lost() <-chan struct{} { return l.consumer.Done() }

// Release frees the lock, even if ctx has ended. Call it also on a lock that was lost.
func (l *Lock) Release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_ = l.consumer.Close(ctx) // if it fails, the lock goes with its connection
}
