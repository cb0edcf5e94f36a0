package warrentest

import (
	"context"
	"time"

	"github.com/warren/warren/broker"
)

// RepeatNextDelivery loses the next acknowledgement on queue, as a crash or a
// broken connection would. That message is delivered again, marked Redelivered.
// Each call loses one more.
func (b *Broker) RepeatNextDelivery(queue string) {
	b.locked(func() { b.repeats[queue]++ })
}

// Consume implements [broker.Broker].
func (b *Broker) Consume(ctx context.Context, queue string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	c := &consumer{b: b, queue: queue, held: map[uint64]*broker.Message{}}
	started := make(chan struct{})
	defer close(started)
	inner, err := b.connection.Consume(ctx, queue, window, func(d *broker.Delivery) {
		if <-started; d.Type == probeType {
			c.Consumer.Settle(d.Tag, broker.Ack)
			b.locked(func() {
				select {
				case b.probes[d.ID] <- struct{}{}:
				default: // nobody waits for it any more
				}
			})
			return
		}
		b.update(func() { c.arrive(d) })
		deliver(d)
	})
	if err != nil {
		return nil, err
	}
	c.Consumer = inner
	b.update(func() { b.consumers[c] = true })
	return c, nil
}

// consumer keeps track of what a real one holds.
type consumer struct {
	broker.Consumer
	b     *Broker
	queue string
	held  map[uint64]*broker.Message // by tag; guarded by b.mu
}

func (c *consumer) arrive(d *broker.Delivery) {
	c.b.delayed.collect(c.queue, &d.Message)
	c.held[d.Tag] = c.b.record(shelf{delivered, c.queue}, &d.Message)
}

func (c *consumer) Settle(tag uint64, how broker.Settlement) {
	b := c.b
	// All under the lock, so that nobody sees it settled before the broker can.
	b.update(func() {
		m, held := c.held[tag]
		switch {
		case !held:
			return
		case how == broker.Ack && b.repeats[c.queue] > 0:
			b.repeats[c.queue]--
			how = broker.Requeue
		case how == broker.Reject && b.queues[c.queue].DeadLetter != nil:
			b.rejectedAt = time.Now()
			b.record(shelf{deadLettered, c.queue}, m)
		}
		c.Consumer.Settle(tag, how)
		delete(c.held, tag)
	})
}

func (c *consumer) Close(ctx context.Context) error {
	defer c.b.update(func() { delete(c.b.consumers, c) })
	return c.Consumer.Close(ctx)
}
