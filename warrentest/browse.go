package warrentest

import (
	"context"

	"github.com/warren/warren/broker"
)

// Browse implements [broker.Broker].
func (b *Broker) Browse(ctx context.Context, queue string) (broker.Browser, error) {
	inner, err := b.connection.Browse(ctx, queue)
	if err != nil {
		return nil, err
	}
	return browser{inner, b}, nil
}

// browser hides probes and tickets.
type browser struct {
	broker.Browser
	b *Broker
}

func (br browser) Next(ctx context.Context) (*broker.Delivery, error) {
	for {
		d, err := br.Browser.Next(ctx)
		if d == nil {
			return nil, err
		}
		if d.Type != probeType {
			br.b.update(func() { br.b.delayed.collect(d.Queue, &d.Message) })
			return d, nil
		}
		br.Settle(d.Tag, broker.Ack)
	}
}
