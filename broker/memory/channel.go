package memory

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/broker"
)

// channel holds the deliveries of a consumer or browser until they are settled.
type channel struct {
	connection   *Broker
	q            *queue
	consumer     *consumer          // nil for a browser
	held         map[uint64]holding // by tag
	oldest, last uint64             // no tag outside these is held
	subscription int                // rises each time that a consumer changes its window
	counted      int                // how many of held belong to the current subscription
	closed       error              // why it was closed, or nil while it is open
}

type holding struct {
	*entry
	since        time.Time
	subscription int
}

func (b *Broker) openChannel(q *queue) *channel {
	c := &channel{connection: b, q: q, held: map[uint64]holding{}}
	b.channels = append(b.channels, c)
	return c
}

// do runs f as a step of the virtual host, unless the channel is closed. It never
// waits for the connection, since a channel does not outlive it.
func (c *channel) do(ctx context.Context, f func()) error {
	err := broker.ErrClosed
	c.connection.step(func() {
		if err = c.closed; err != nil {
			return
		}
		if err = ctx.Err(); err == nil {
			f()
		}
	})
	return err
}

func (c *channel) hold(e *entry) *broker.Delivery {
	c.last++
	c.held[c.last] = holding{e, time.Now(), c.subscription}
	c.counted++
	return e.delivery(c.q, c.last)
}

// holdsSince returns when the oldest unsettled delivery was made.
func (c *channel) holdsSince() (since time.Time, holds bool) {
	for ; c.oldest <= c.last; c.oldest++ {
		if h, ok := c.held[c.oldest]; ok {
			return h.since, true
		}
	}
	return since, false
}

func (c *channel) Settle(tag uint64, how broker.Settlement) {
	_ = c.do(context.Background(), func() { // if it is closed, the queue has the message back
		h, ok := c.held[tag]
		if !ok || c.q.stopped || c.consumer != nil && c.consumer.err != nil {
			return
		}
		switch how {
		case broker.Ack:
		case broker.Requeue:
			c.q.takeBack(h.entry, requeued)
		case broker.Reject:
			h.fail(c.q)
			c.q.deadLetter(h.message, rejected)
		default:
			return
		}
		if delete(c.held, tag); h.subscription == c.subscription {
			c.counted--
		}
		c.q.touch()
	})
}

// Sync has nothing to wait for: a settlement takes effect at once.
func (c *channel) Sync(ctx context.Context) error { return c.do(ctx, func() {}) }

// Close needs no time, so it works even if ctx has ended.
func (c *channel) Close(ctx context.Context) error {
	return c.do(context.WithoutCancel(ctx), func() { c.close(broker.ErrClosed) })
}

// close ends the channel's consumer and gives back what it holds, in order.
func (c *channel) close(why error) {
	if c.consumer != nil {
		c.consumer.cancel(why)
	}
	if !c.q.stopped {
		for _, tag := range slices.Sorted(maps.Keys(c.held)) {
			c.held[tag].fail(c.q)
			c.q.takeBack(c.held[tag].entry, channelClosed)
		}
		c.q.use()
	}
	c.closed, c.held = why, nil
	c.connection.channels = slices.DeleteFunc(c.connection.channels, func(other *channel) bool { return other == c })
}
