package memory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/warren/warren/broker"
)

// Consume implements [broker.Broker].
func (b *Broker) Consume(ctx context.Context, name string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	var started broker.Consumer
	err := b.withQueue(ctx, name, func(q *queue) error {
		if window < 1 || window > math.MaxUint16 {
			return fmt.Errorf("a window of %d is not between 1 and %d", window, math.MaxUint16)
		}
		c := &consumer{channel: newChannel(q), window: window, done: make(chan struct{})}
		c.news.L = &b.mu
		q.consumers, started = append(q.consumers, c), c
		b.pumps.Go(func() { c.pump(deliver) })
		return nil
	})
	return started, err
}

type consumer struct {
	channel
	window int
	inbox  []*broker.Delivery // held, and not yet passed to deliver
	news   sync.Cond          // of the inbox or of err
	err    error
	done   chan struct{}
}

func (c *consumer) push(e *entry) {
	c.inbox = append(c.inbox, c.hold(e))
	c.news.Signal()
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
	c.q.b.mu.Lock()
	defer c.q.b.mu.Unlock()
	for c.inbox == nil && c.err == nil {
		c.news.Wait()
	}
	batch, c.inbox = c.inbox, nil
	return batch
}

func (c *consumer) end(why error) {
	c.err, c.inbox = fmt.Errorf("consuming %q: %w", c.q.spec.Name, why), nil
	c.news.Signal()
}

// leave ends the consumer and gives its deliveries back.
func (c *consumer) leave(why error) {
	q := c.q
	c.end(why)
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	if q.spec.AutoDelete && len(q.consumers) == 0 {
		q.delete()
	}
	c.giveBack()
}

// Close needs no time, so it works even if ctx has ended.
func (c *consumer) Close(ctx context.Context) error {
	return c.do(context.WithoutCancel(ctx), func() { c.leave(broker.ErrClosed) })
}

func (c *consumer) Window() int {
	c.q.b.mu.Lock()
	defer c.q.b.mu.Unlock()
	return c.window
}

func (c *consumer) Resize(window int) {
	_ = c.do(context.Background(), func() { // Window shows whether it worked
		c.window = min(max(window, 1), math.MaxUint16)
		c.q.touch()
	})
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
