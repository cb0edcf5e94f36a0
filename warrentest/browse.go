package warrentest

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

const giveBackTime = 3 * time.Second

// Queued returns the messages that wait in queue, and leaves them there. As with
// any look into a RabbitMQ queue, they count as delivered and given back.
func (b *Broker) Queued(queue string) []*broker.Message {
	b.t.Helper()
	ctx, cancel := b.context()
	defer cancel()
	queued := b.peek(ctx, queue)
	// RabbitMQ takes a moment to have them back. Some may expire or be consumed instead.
	for start := time.Now(); b.remote && time.Since(start) < giveBackTime; time.Sleep(5 * time.Millisecond) {
		state, err := b.InspectQueue(ctx, queue)
		if b.must(err); state.Messages >= len(queued) {
			break
		}
	}
	return queued
}

func (b *Broker) peek(ctx context.Context, queue string) []*broker.Message {
	b.t.Helper()
	state, err := b.InspectQueue(ctx, queue)
	b.must(err)
	browser, err := b.Browse(ctx, queue)
	b.must(err)
	defer func() { b.must(browser.Close(ctx)) }()

	var spec topology.QueueSpec
	b.locked(func() { spec = b.queues[queue] })
	var queued []*broker.Message
	// A quorum queue takes back in order only what it gave out in one batch.
	if spec.Type == topology.Quorum && state.Messages > 0 {
		taken, err := browser.Take(ctx, min(state.Messages, math.MaxUint16), time.Second)
		b.must(err)
		for _, d := range taken {
			queued = append(queued, &d.Message)
		}
		if len(taken) == state.Messages {
			return queued
		}
	}
	for {
		d, err := browser.Next(ctx)
		if b.must(err); d == nil {
			return queued
		}
		queued = append(queued, &d.Message)
	}
}

// Browse implements [broker.Broker].
func (b *Broker) Browse(ctx context.Context, queue string) (broker.Browser, error) {
	inner, err := b.connection.Browse(ctx, queue)
	if err != nil {
		return nil, err
	}
	return browser{inner, b}, nil
}

type browser struct {
	broker.Browser
	b *Broker
}

func (br browser) Next(ctx context.Context) (*broker.Delivery, error) {
	for {
		if d, err := br.Browser.Next(ctx); d == nil || !br.hide(d) {
			return d, err
		}
	}
}

// hide removes d's ticket, and reports whether d is a probe.
func (br browser) hide(d *broker.Delivery) bool {
	br.b.update(func() { br.b.delayed.collect(d.Queue, &d.Message) })
	return d.Type == probeType
}

func (br browser) Take(ctx context.Context, n int, patience time.Duration) ([]*broker.Delivery, error) {
	taken, err := br.Browser.Take(ctx, n, patience)
	return slices.DeleteFunc(taken, br.hide), err
}
