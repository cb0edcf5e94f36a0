package memory

import (
	"context"
	"errors"
	"fmt"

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

func (b *browser) Next(ctx context.Context) (d *broker.Delivery, err error) {
	var refusal error
	err = b.do(ctx, func() {
		q := b.q
		q.advance() // its alarm may be about to ring
		switch {
		case q.stopped:
			refusal = topology.ErrNotFound
		case q.rules.quorum && q.rules.singleActive:
			refusal = errors.New("a quorum queue with a single active consumer cannot be browsed")
		case q.ready.count > 0:
			d = b.hold(q.ready.pop())
		}
		q.use()
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, fmt.Errorf("queue %q: %w", b.q.spec.Name, err)
	}
	return d, nil
}
