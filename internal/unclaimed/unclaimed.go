// Package unclaimed sends on the delayed messages that came due when their queue
// had no exit.
package unclaimed

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	window   = 64
	patience = 5 * time.Second // for a message that was counted, which somebody else may have taken
)

// Resend offers each message in [topology.Unclaimed] to the exits once more. One
// whose exit is still missing comes back there. The caller holds the queue's lock.
func Resend(ctx context.Context, b broker.Broker) (err error) {
	state, err := b.InspectQueue(ctx, topology.Unclaimed)
	if errors.Is(err, topology.ErrNotFound) {
		return nil
	} else if err != nil || state.Messages == 0 {
		return err
	}
	deliveries := make(chan *broker.Delivery, window)
	consumer, err := b.Consume(ctx, topology.Unclaimed, window, func(d *broker.Delivery) { deliveries <- d })
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := wait.Outlast(ctx, time.Second)
		defer cancel()
		err = cmp.Or(err, consumer.Close(closing))
	}()
	for left := state.Messages; left > 0; {
		var batch []*broker.Delivery
		select {
		case d := <-deliveries:
			for batch = append(batch, d); len(deliveries) > 0 && len(batch) < left; {
				batch = append(batch, <-deliveries)
			}
		case <-time.After(patience):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := resend(ctx, b, consumer, batch); err != nil {
			return err
		}
		left -= len(batch)
	}
	return nil
}

func resend(ctx context.Context, b broker.Publisher, from broker.Settler, batch []*broker.Delivery) error {
	copies := make([]*broker.Message, len(batch))
	for i, d := range batch {
		m := d.Message
		m.Exchange, m.Queue = ladder.Due, "" // with Queue set, it would lose its attempts
		copies[i] = &m
	}
	failures := broker.PublishEach(ctx, b, copies...)
	for i, d := range batch {
		if failures[i] == nil {
			from.Settle(d.Tag, broker.Ack)
		}
	}
	return cmp.Or(failures...)
}
