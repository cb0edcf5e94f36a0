package broker

import (
	"context"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Browse implements [Broker].
func (c *Conn) Browse(ctx context.Context, queue string) (Browser, error) {
	if _, err := c.InspectQueue(ctx, queue); err != nil {
		return nil, err
	}
	b, err := do(ctx, c.consuming, func(s *session) (*browser, error) {
		return call(ctx, s, func() (*browser, error) {
			ch, err := s.openChannel()
			return &browser{settler{s: s, ch: ch, queue: queue, window: math.MaxUint16}}, err
		}, func(b *browser) { _ = b.ch.Close() })
	})
	if err != nil {
		return nil, describe("queue", queue, err)
	}
	return b, nil
}

type browser struct{ settler }

// Settle counts every settlement towards a burst. A quorum queue gets a separate
// command for each message that Next took, even if one frame acknowledges many.
func (b *browser) Settle(tag uint64, how Settlement) {
	b.mu.Lock()
	b.noteSent()
	b.mu.Unlock()
	b.settler.Settle(tag, how)
}

func (b *browser) Close(ctx context.Context) error { return b.close(ctx, func() bool { return false }) }

func (b *browser) Next(ctx context.Context) (*Delivery, error) {
	d, err := call(ctx, b.s, func() (*Delivery, error) {
		b.calls.Lock()
		defer b.calls.Unlock()
		in, ok, err := b.ch.Get(b.queue, false)
		if !ok {
			return nil, err
		}
		return b.receive(&in), nil
	}, nil)
	return d, describe("queue", b.queue, err)
}

func (b *browser) receive(in *amqp.Delivery) *Delivery {
	b.mu.Lock()
	b.hold(in.DeliveryTag)
	b.mu.Unlock()
	return delivery(b.queue, in)
}

// Take cancels when the window is full, so nothing is in transit, and a later
// acknowledgement brings no further message.
func (b *browser) Take(ctx context.Context, n int, patience time.Duration) ([]*Delivery, error) {
	if n < 1 || n > math.MaxUint16 {
		return nil, fmt.Errorf("queue %q: a batch of %d is not between 1 and %d", b.queue, n, math.MaxUint16)
	}
	var deliveries <-chan amqp.Delivery
	err := b.afterFlush(ctx, func() (err error) {
		deliveries, err = b.subscribe(n)
		return err
	})
	if err != nil {
		return nil, describe("queue", b.queue, err)
	}
	taken := make([]*Delivery, 0, n)
	silence := time.NewTimer(patience)
	defer silence.Stop()
	for more := true; more && len(taken) < n; silence.Reset(patience) {
		var in amqp.Delivery
		select {
		case in, more = <-deliveries:
		case <-silence.C:
			more = false
		case <-ctx.Done():
			more = false
		}
		if more {
			taken = append(taken, b.receive(&in))
		}
	}
	err = b.afterFlush(ctx, func() error {
		if b.ch.IsClosed() {
			return b.ch.reason()
		}
		return b.ch.Cancel(b.tag(), false)
	})
	if err != nil {
		return nil, describe("queue", b.queue, err)
	}
	for in := range deliveries { // those that came just too late
		taken = append(taken, b.receive(&in))
	}
	return taken, nil
}
