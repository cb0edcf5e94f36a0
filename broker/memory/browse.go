package memory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// Browse implements [broker.Broker].
func (b *Broker) Browse(ctx context.Context, name string) (broker.Browser, error) {
	var opened broker.Browser
	err := b.withQueue(ctx, name, func(q *queue) error {
		opened = &browser{b.openChannel(q)}
		return nil
	})
	return opened, err
}

type browser struct{ *channel }

// Next refuses a quorum queue with a single active consumer, as basic.get does.
func (b *browser) Next(ctx context.Context) (*broker.Delivery, error) {
	taken, err := b.take(ctx, func(q *queue) (int, error) {
		if q.rules.quorum && q.rules.singleActive {
			return 0, errors.New("a quorum queue with a single active consumer cannot be browsed")
		}
		return 1, nil
	})
	if len(taken) == 0 {
		return nil, err
	}
	return taken[0], nil
}

// Take does not wait, since nothing is ever in transit. Like any subscription, it
// gets nothing while another is the single active consumer.
func (b *browser) Take(ctx context.Context, n int, _ time.Duration) ([]*broker.Delivery, error) {
	return b.take(ctx, func(q *queue) (int, error) {
		switch {
		case n < 1 || n > math.MaxUint16:
			return 0, fmt.Errorf("a batch of %d is not between 1 and %d", n, math.MaxUint16)
		case q.rules.singleActive && len(q.consumers) > 0:
			return 0, nil
		}
		return n, nil
	})
}

// take holds as many of the ready messages as allowed says.
func (b *browser) take(ctx context.Context, allowed func(*queue) (int, error)) (taken []*broker.Delivery, err error) {
	var refusal error
	err = b.do(ctx, func() {
		q := b.q
		n, err := allowed(q)
		refusal = err
		// Advancing removes a message that has expired at the head.
		for q.advance(); len(taken) < n && q.ready.count > 0; q.advance() {
			taken = append(taken, b.hold(q.ready.pop()))
		}
		if q.use(); q.stopped {
			refusal = topology.ErrNotFound
		}
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, fmt.Errorf("queue %q: %w", b.q.spec.Name, err)
	}
	return taken, nil
}
