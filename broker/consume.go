package broker

import (
	"context"
	"fmt"
	"math"
	"slices"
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
	pump := func() {
		con.s.consumers.Add(1)
		defer con.s.consumers.Add(-1)
		defer c.subscriptions.add(queue, con)()
		con.pump(c.holdBackEarly(con, deliver))
	}
	if !con.s.spawn(pump) {
		con.end(amqp.ErrClosed)
	}
	return con, nil
}

// consumer is a channel with one subscription at a time.
//
// The only way to change a prefetch is to replace the subscription, and a quorum
// queue requeues whatever is in transit when one is cancelled. Nothing is in
// transit while the window is full, so that is when consumer switches.
type consumer struct {
	settler
	next   chan (<-chan amqp.Delivery) // each subscription in turn
	closed <-chan *amqp.Error          // ready once the channel has closed
	done   chan struct{}
	err    error

	// Guarded by mu.
	first     uint64   // the first tag of this subscription; earlier ones do not count against it
	earlier   []uint64 // the first tags of earlier subscriptions that may still hold deliveries
	wanted    int      // the window being waited for, or 0
	switching bool     // the next subscription has been asked for, and is not being read yet
	cancelled int      // subscriptions that this side has ended, and that are still being read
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
		closed: ch.NotifyClose(make(chan *amqp.Error, 1)),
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

// following waits for the subscription that replaces one that has ended. It
// returns nil if the broker ended that one, or the channel has closed.
func (c *consumer) following() <-chan amqp.Delivery {
	c.mu.Lock()
	c.cancelled--
	byBroker := c.cancelled < 0
	c.mu.Unlock()
	if byBroker {
		return nil
	}
	select {
	case deliveries := <-c.next:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.earlier = c.stillHolding()
		c.switching, c.first = false, c.last+1
		return deliveries
	case <-c.closed: //nolint:errcheck // the channel keeps its reason
		return nil
	}
}

func (c *consumer) end(err error) {
	c.err = fmt.Errorf("consuming %q: %w", c.queue, err)
	close(c.done)
}

// A window that has filled again shows that the queue has every settlement.
func (c *consumer) Close(ctx context.Context) error {
	return c.close(ctx, func() bool { return c.window > 0 && c.full() })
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

func (c *consumer) Window() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.window
}

func (c *consumer) Replaced() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	holding := c.stillHolding()
	if c.window > 0 && !c.switching && slices.Contains(holding, c.first) {
		return len(holding) - 1
	}
	return len(holding)
}

// stillHolding returns the first tag of each subscription that has unsettled
// deliveries. The caller holds mu.
func (c *consumer) stillHolding() (holding []uint64) {
	firsts := slices.Concat(c.earlier, []uint64{c.first, math.MaxUint64})
	for i, first := range firsts[:len(firsts)-1] {
		if at, _ := c.find(first); at < len(c.open) && c.open[at].tag < firsts[i+1] {
			holding = append(holding, first)
		}
	}
	return holding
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

func (c *consumer) Suspend(ctx context.Context) error {
	return c.afterFlush(ctx, func() error { return c.replace(c.tag(), 0) })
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
		c.resubscribe(window)
	})
	if !started {
		c.switching = false
		c.calls.Unlock()
	}
	return true
}

// resubscribe starts the new subscription before it ends the old one, so that an
// auto-delete queue always has a consumer. A failure closes the channel, which
// keeps the reason. The caller holds calls.
func (c *consumer) resubscribe(window int) {
	old := c.tag()
	deliveries, err := c.subscribe(window)
	if err != nil || c.replace(old, window) != nil {
		return
	}
	select {
	case c.next <- deliveries:
	case <-c.done:
	}
}

// replace ends the subscription with the given tag, unless it is suspended, and
// records the window that takes its place. The caller holds calls.
func (c *consumer) replace(tag string, window int) (err error) {
	c.mu.Lock()
	subscribed := c.window > 0
	if subscribed {
		c.cancelled++
	}
	c.mu.Unlock()
	if subscribed {
		err = c.ch.Cancel(tag, false)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window, c.wanted, c.withheld = window, 0, false
	c.flush(true)
	return err
}
