package memory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// Consume implements [broker.Broker].
func (b *Broker) Consume(ctx context.Context, name string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	var started broker.Consumer
	err := b.withQueue(ctx, name, func(q *queue) error {
		if window < 1 || window > math.MaxUint16 {
			return fmt.Errorf("a window of %d is not between 1 and %d", window, math.MaxUint16)
		}
		c := &consumer{channel: b.openChannel(q), window: window, done: make(chan struct{})}
		c.consumer, c.changed.L = c, &b.mu
		q.consumers, started = append(q.consumers, c), c
		b.pumps.Go(func() { c.pump(deliver) })
		return nil
	})
	return started, err
}

type consumer struct {
	*channel
	window  int
	inbox   []*broker.Delivery // held, and not yet passed to deliver
	changed sync.Cond          // signalled when inbox or err changes
	err     error              // why it has ended
	done    chan struct{}
}

func (c *consumer) push(e *entry) {
	c.inbox = append(c.inbox, c.hold(e))
	c.changed.Signal()
}

// pump calls deliver outside the lock, so that it may settle and publish.
func (c *consumer) pump(deliver func(*broker.Delivery)) {
	defer close(c.done)
	for batch := c.receive(); batch != nil; batch = c.receive() {
		for _, d := range batch {
			deliver(d)
		}
	}
}

// receive waits for deliveries, and returns nil when there will be no more.
func (c *consumer) receive() (batch []*broker.Delivery) {
	c.q.vhost.mu.Lock()
	defer c.q.vhost.mu.Unlock()
	for c.inbox == nil && c.err == nil {
		c.changed.Wait()
	}
	batch, c.inbox = c.inbox, nil
	return batch
}

func (c *consumer) end(why error) {
	c.err, c.inbox = fmt.Errorf("consuming %q: %w", c.q.spec.Name, why), nil
	c.changed.Signal()
}

// cancel ends the consumer, unless it has ended. Its channel keeps what it holds.
func (c *consumer) cancel(why error) {
	if c.err != nil {
		return
	}
	q := c.q
	c.end(why)
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	if q.spec.AutoDelete && len(q.consumers) == 0 {
		q.delete()
	}
}

// timeOut ends a consumer whose oldest delivery has outlasted the consumer timeout.
func (c *consumer) timeOut() {
	q, timeout := c.q, c.q.rules.consumerTimeout
	if q.vhost.version < RabbitMQ43 {
		c.close(fmt.Errorf("a delivery was not settled within the x-consumer-timeout of %v", timeout))
		return
	}
	// A client cannot tell this from the cancellation that deleting the queue causes.
	c.cancel(fmt.Errorf("the broker cancelled the consumer: a timeout passed, or the queue %w", topology.ErrNotFound))
	for since, holds := c.holdsSince(); holds && time.Since(since) >= timeout; since, holds = c.holdsSince() {
		q.takeBack(c.held[c.oldest].entry, timedOut)
		delete(c.held, c.oldest)
	}
	q.use()
}

func (c *consumer) Window() int {
	c.q.vhost.mu.Lock()
	defer c.q.vhost.mu.Unlock()
	return c.window
}

// Resize replaces the subscription, as on RabbitMQ: that takes a full window, and
// the deliveries that are held do not count against the new one.
func (c *consumer) Resize(window int) {
	_ = c.do(context.Background(), func() { // Window shows whether it worked
		if window = min(max(window, 1), math.MaxUint16); window != c.window && !c.hasRoom() {
			c.replace(window)
		}
	})
}

func (c *consumer) Suspend(ctx context.Context) error { return c.do(ctx, func() { c.replace(0) }) }

// replace ends the subscription and, unless window is zero, starts another behind
// the queue's other consumers.
func (c *consumer) replace(window int) {
	if c.err != nil {
		return
	}
	c.window, c.counted = window, 0
	c.subscription++
	if window > 0 {
		c.q.consumers = append(slices.DeleteFunc(c.q.consumers, func(other *consumer) bool { return other == c }), c)
	}
	c.q.use()
}

func (c *consumer) hasRoom() bool { return c.counted < c.window }

func (c *consumer) Replaced() int {
	c.q.vhost.mu.Lock()
	defer c.q.vhost.mu.Unlock()
	replaced := map[int]bool{}
	for _, h := range c.held {
		if h.subscription != c.subscription {
			replaced[h.subscription] = true
		}
	}
	return len(replaced)
}

func (c *consumer) Done() <-chan struct{} { return c.done }

func (c *consumer) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}
