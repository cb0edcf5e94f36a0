package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/topology"
)

// CheckQueue implements [Broker].
//
// A quorum queue that does not answer is shown by the broker as one with no
// message and no consumer. That is plainly wrong of a queue that the Conn
// consumes. A dead-letter or delay queue has to be read. No other queue ever is,
// since that could take a message out of its order.
func (c *Conn) CheckQueue(ctx context.Context, q topology.QueueSpec) error {
	if q.Type == topology.Quorum && (q.Role == topology.RoleDeadLetter || q.Role == topology.RoleDelay) {
		return c.readIfIdle(ctx, q.Name)
	}
	if !c.subscriptions.has(q.Name) {
		return nil
	}
	state, err := c.InspectQueue(ctx, q.Name)
	if err == nil && state == (topology.QueueState{}) && c.subscriptions.has(q.Name) {
		return fmt.Errorf("queue %q does not know of its consumer", q.Name)
	}
	return err
}

// readIfIdle asks a queue that seems idle for a message, which a quorum queue
// answers only with a leader and a majority. If one has just arrived, it goes back.
func (c *Conn) readIfIdle(ctx context.Context, queue string) error {
	if err := checkName("queue", queue); err != nil {
		return err
	}
	s, err := c.checking.connect(ctx, c)
	if err != nil {
		return err
	}
	_, err = withChannel(ctx, s, func(ch *amqp.Channel) (none struct{}, err error) {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err != nil || q.Messages > 0 || q.Consumers > 0 {
			return none, err
		}
		d, taken, err := ch.Get(queue, false)
		if taken {
			err = d.Nack(false, true)
		}
		return none, err
	})
	switch err = describe("queue", queue, err); {
	case errors.Is(err, errChannelLimit):
		s.sock.fail(err)
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	case errors.Is(err, topology.ErrLocked): // how a queue with a single active consumer answers
		return nil
	}
	return err
}

// checkConnection is a third connection, opened on first need. RabbitMQ closes a
// connection that reads a queue with no leader, which must cost nothing else.
type checkConnection struct {
	lock    chan struct{} // holds a value during connect, and guards the rest
	session *session
	stop    context.CancelFunc
}

// connect returns a session on the node that c consumes from. It ends, at the
// latest, when the consuming session does.
func (cc *checkConnection) connect(ctx context.Context, c *Conn) (*session, error) {
	select {
	case cc.lock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { <-cc.lock }()
	if c.channelsScarce.Load() {
		if cc.session != nil {
			cc.stop()
		}
		return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, errChannelLimit)
	}
	if cc.session != nil && cc.session.alive() {
		return cc.session, nil
	}
	owner, err := c.consuming.session(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := c.config.dial(ctx, owner.address, "check")
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: opening a connection for checks: %w", errors.ErrUnsupported, err)
	}
	checking := newSession(conn, &c.config, &c.channelsScarce)
	life, stop := context.WithCancel(owner.life)
	serve := func() {
		defer stop()
		// The owner waits for this, so a silent broker gets little time to agree to the close.
		context.AfterFunc(life, func() { time.AfterFunc(100*time.Millisecond, func() { checking.sock.fail(ErrClosed) }) })
		_ = checking.serve(life) // a check that it cuts short has the error too
	}
	if !owner.spawn(serve) {
		serve()
	}
	cc.session, cc.stop = checking, stop
	return checking, nil
}
