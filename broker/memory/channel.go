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
	q            *queue
	held         map[uint64]holding // by tag
	oldest, last uint64             // no tag outside these is held
	closed       bool
}

type holding struct {
	*entry
	since time.Time
}

func newChannel(q *queue) channel { return channel{q: q, held: map[uint64]holding{}} }

// do runs f as a step of the broker, unless the channel is closed.
func (c *channel) do(ctx context.Context, f func()) error {
	return c.q.b.do(ctx, func() error {
		if c.closed {
			return broker.ErrClosed
		}
		f()
		return nil
	})
}

func (c *channel) hold(e *entry) *broker.Delivery {
	c.last++
	c.held[c.last] = holding{e, time.Now()}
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
		if !ok || c.q.stopped {
			return
		}
		switch how {
		case broker.Ack:
		case broker.Requeue:
			c.q.takeBack(h.entry, true)
		case broker.Reject:
			h.fail(c.q)
			c.q.deadLetter(h.message, rejected)
		default:
			return
		}
		delete(c.held, tag)
		c.q.touch()
	})
}

// Sync has nothing to wait for: a settlement takes effect at once.
func (c *channel) Sync(ctx context.Context) error { return c.do(ctx, func() {}) }

// giveBack closes the channel and returns what it holds, in order.
func (c *channel) giveBack() {
	if !c.q.stopped {
		for _, tag := range slices.Sorted(maps.Keys(c.held)) {
			c.held[tag].fail(c.q)
			c.q.takeBack(c.held[tag].entry, false)
		}
		c.q.use()
	}
	c.closed, c.held = true, nil
}
