package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/topology"
)

// DeleteExchange implements [topology.Declarer].
func (c *Conn) DeleteExchange(ctx context.Context, name string) error {
	return c.manage(ctx, "exchange", name, nil, func(ch *amqp.Channel, _ amqp.Table) error {
		return ch.ExchangeDelete(name, false, false)
	})
}

// DeleteQueue implements [topology.Declarer].
func (c *Conn) DeleteQueue(ctx context.Context, name string) error {
	return c.manage(ctx, "queue", name, nil, func(ch *amqp.Channel, _ amqp.Table) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// DeleteEmptyQueue implements [topology.Declarer]. It does not use the protocol's
// if-empty and if-unused, which a quorum queue answers by closing the connection.
func (c *Conn) DeleteEmptyQueue(ctx context.Context, name string) error {
	// The broker also shows a quorum queue as idle when it is slow or has no leader.
	// Only a queue that is in working order answers a request for a message.
	err := c.manage(ctx, "queue", name, nil, func(ch *amqp.Channel, _ amqp.Table) error {
		if err := checkIdle(ch, name); err != nil {
			return err
		}
		d, taken, err := ch.Get(name, false)
		if taken {
			return errors.Join(topology.ErrInUse, d.Nack(false, true))
		}
		return err
	})
	if err == nil || errors.Is(err, topology.ErrLocked) { // how a queue with a single active consumer answers
		err = c.manage(ctx, "queue", name, nil, func(ch *amqp.Channel, _ amqp.Table) error {
			if err := checkIdle(ch, name); err != nil {
				return err
			}
			lost, err := ch.QueueDelete(name, false, false, false)
			if lost > 0 {
				return fmt.Errorf("%d messages arrived while it was being deleted, and are lost", lost)
			}
			return err
		})
	}
	if errors.Is(err, topology.ErrNotFound) {
		return nil
	}
	return err
}

// checkIdle returns ErrInUse if the queue has a ready message or a consumer. It
// asks again if the answer took as long as the broker waits for a quorum queue.
func checkIdle(ch *amqp.Channel, name string) error {
	const brokerGivesUpAfter, tries = 250 * time.Millisecond, 8
	for range tries {
		asked := time.Now()
		switch q, err := ch.QueueDeclarePassive(name, false, false, false, false, nil); {
		case err != nil:
			return err
		case q.Messages > 0 || q.Consumers > 0:
			return topology.ErrInUse
		case time.Since(asked) < brokerGivesUpAfter:
			return nil
		}
	}
	return nil // the broker is far away
}
