package broker

import (
	"context"
	"math"
)

// Browse implements [Broker].
func (c *Conn) Browse(ctx context.Context, queue string) (Browser, error) {
	if _, err := c.InspectQueue(ctx, queue); err != nil {
		return nil, err
	}
	b, err := do(ctx, c.consuming, func(s *session) (*browser, error) {
		return call(ctx, s, func() (*browser, error) {
			ch, err := s.openChannel()
			return &browser{settler{s: s, ch: ch, window: math.MaxUint16}, queue}, err
		}, func(b *browser) { _ = b.ch.Close() })
	})
	if err != nil {
		return nil, describe("queue", queue, err)
	}
	return b, nil
}

type browser struct {
	settler
	queue string
}

func (b *browser) Next(ctx context.Context) (*Delivery, error) {
	d, err := call(ctx, b.s, func() (*Delivery, error) {
		b.calls.Lock()
		defer b.calls.Unlock()
		in, ok, err := b.ch.Get(b.queue, false)
		if !ok {
			return nil, err
		}
		b.mu.Lock()
		b.open = append(b.open, entry{tag: in.DeliveryTag})
		b.mu.Unlock()
		return delivery(b.queue, &in), nil
	}, nil)
	return d, describe("queue", b.queue, err)
}
