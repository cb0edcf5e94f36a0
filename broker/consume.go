package broker

import (
	"context"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/topology"
)

const (
	// fillTimeout is how long a resize holds back acknowledgements for the window
	// to fill, and fillPause how long after a failure it does not try again.
	fillTimeout = 50 * time.Millisecond
	fillPause   = time.Second
)

// Consume implements [Broker].
func (c *Conn) Consume(ctx context.Context, queue string, window int, deliver func(*Delivery)) (Consumer, error) {
	if err := checkName("queue", queue); err != nil {
		return nil, err
	}
	if window < 1 || window > math.MaxUint16 {
		return nil, fmt.Errorf("queue %q: a window of %d is not between 1 and %d", queue, window, math.MaxUint16)
	}
	con, err := do(ctx, c.consuming, func(s *session) (*consumer, error) {
		return call(ctx, s, func() (*consumer, error) { return s.consume(queue, window) },
			func(con *consumer) { _ = con.ch.Close() })
	})
	if err != nil {
		return nil, describe("queue", queue, err)
	}
	if !con.s.spawn(func() { con.pump(deliver) }) {
		con.end(amqp.ErrClosed)
	}
	return con, nil
}

// consumer is a channel with one subscription at a time.
//
// The only way to change a prefetch is to cancel and subscribe again, and a
// quorum queue requeues whatever is in transit at the cancel. Nothing is in
// transit while the window is full, so that is when consumer switches.
type consumer struct {
	settler
	next chan (<-chan amqp.Delivery) // each subscription in turn; nil if it failed
	done chan struct{}
	err  error

	// Guarded by mu.
	first     uint64 // the first tag of this subscription; earlier ones do not count against it
	wanted    int    // the window being waited for, or 0
	switching bool
	patience  *time.Timer
	gaveUp    time.Time
}

func (s *session) consume(queue string, window int) (*consumer, error) {
	ch, err := s.openChannel()
	if err != nil {
		return nil, err
	}
	c := &consumer{
		settler: settler{s: s, ch: ch, queue: queue, window: window},
		next:    make(chan (<-chan amqp.Delivery), 1), done: make(chan struct{}),
	}
	deliveries, err := c.subscribe(window)
	if err != nil {
		return nil, err // the broker has closed the channel
	}
	c.next <- deliveries
	return c, nil
}

func (c *consumer) pump(deliver func(*Delivery)) {
	for deliveries := <-c.next; deliveries != nil; deliveries = c.following() {
		for in := range deliveries {
			c.mu.Lock()
			c.hold(in.DeliveryTag)
			if c.wanted != 0 {
				c.switchIfFull()
			}
			c.mu.Unlock()
			deliver(delivery(c.queue, &in))
		}
	}
	if c.ch.IsClosed() {
		c.end(c.ch.reason())
		return
	}
	// The queue may come back under the same name, and an old tag would then
	// settle one of its messages.
	c.mu.Lock()
	c.open, c.finished = nil, 0
	c.mu.Unlock()
	c.end(fmt.Errorf("the broker cancelled the consumer: a timeout passed, or the queue %w", topology.ErrNotFound))
}

// following returns the subscription that replaces one that has ended, if any.
func (c *consumer) following() <-chan amqp.Delivery {
	c.mu.Lock()
	switching := c.switching
	c.mu.Unlock()
	if !switching {
		return nil
	}
	deliveries := <-c.next
	c.mu.Lock()
	c.switching = false
	c.mu.Unlock()
	return deliveries
}

func (c *consumer) end(err error) {
	c.err = fmt.Errorf("consuming %q: %w", c.queue, err)
	close(c.done)
}

// A window that has filled again shows that the queue has every settlement.
func (c *consumer) Close(ctx context.Context) error { return c.close(ctx, c.full) }

func (c *consumer) Done() <-chan struct{} { return c.done }

func (c *consumer) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

func (c *consumer) Window() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.window
}

func (c *consumer) Resize(window int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	window = min(max(window, 1), math.MaxUint16)
	if c.switching || c.wanted != 0 || window == c.window {
		return
	}
	c.wanted = window
	switch {
	case c.switchIfFull():
	case time.Since(c.gaveUp) < fillPause:
		c.wanted = 0
	default:
		c.withheld = true
		c.patience = time.AfterFunc(fillTimeout, c.giveUp)
	}
}

func (c *consumer) giveUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wanted != 0 {
		c.wanted, c.withheld, c.gaveUp = 0, false, time.Now()
		c.flush(true)
	}
}

func (c *consumer) full() bool {
	earlier, _ := c.find(c.first)
	return len(c.open)-earlier >= c.window
}

// switchIfFull starts the switch to the wanted window. The caller holds mu.
func (c *consumer) switchIfFull() bool {
	// A Sync or Close under way may be about to send acknowledgements.
	if !c.full() || !c.calls.TryLock() {
		return false
	}
	if c.patience != nil {
		c.patience.Stop()
	}
	window := c.wanted
	c.wanted, c.switching, c.withheld = 0, true, true
	started := c.s.spawn(func() {
		defer c.calls.Unlock()
		defer c.s.watch()()
		c.next <- c.resubscribe(window)
	})
	if !started {
		c.switching = false
		c.calls.Unlock()
	}
	return true
}

func (c *consumer) resubscribe(window int) <-chan amqp.Delivery {
	err := c.ch.Cancel(c.tag(), false)
	c.mu.Lock()
	c.withheld, c.window, c.first = false, window, c.last+1
	c.flush(true)
	c.mu.Unlock()
	if err != nil {
		return nil
	}
	deliveries, _ := c.subscribe(window) // a failure closes the channel, which keeps the reason
	return deliveries
}
