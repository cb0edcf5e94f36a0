package memory

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/topology"
)

// Publish implements [broker.Publisher]. One message's failure does not stop the
// others. It does not use msgs after it returns.
func (b *Broker) Publish(ctx context.Context, msgs ...*broker.Message) error {
	return b.publisher.Publish(ctx, msgs...)
}

// Middleware is [broker.Conn.Middleware].
func (b *Broker) Middleware() []broker.Publisher {
	return b.publisher.(interface{ Middleware() []broker.Publisher }).Middleware()
}

func (b *Broker) publish(ctx context.Context, msgs ...*broker.Message) error {
	var failures []broker.Failure
	for i, original := range msgs {
		m, err := brokerkit.Prepare(original, b.config.MaxBodySize)
		if err == nil {
			stored := store(m)
			err = b.do(ctx, func() error { return b.accept(stored, m.Delay, m.AllowUnroutable) })
		}
		if err != nil {
			failures = append(failures, broker.Failure{Index: i, Message: original, Err: err})
		}
	}
	if failures != nil {
		return &broker.PublishError{Failures: failures}
	}
	return nil
}

func (b *Broker) accept(m *message, delay time.Duration, allowUnroutable bool) error {
	if err := cmp.Or(b.checkPublish(&m.Message), b.rewriteReplyTo(m)); err != nil {
		return err
	}
	if delay <= 0 && b.replyDirectly(m) {
		return nil
	}
	queues := b.route(m)
	switch {
	case len(queues) == 0 && allowUnroutable:
		return nil
	case len(queues) == 0:
		return broker.ErrUnroutable
	case delay > 0:
		b.delay(m, delay)
		return nil
	}
	refused := false
	for _, q := range queues {
		refused = !q.offer(m) || refused
	}
	switch {
	case !refused:
		return nil
	case m.Exchange == "" && len(m.keys()) == 1:
		return broker.ErrRefused
	}
	return fmt.Errorf("%w; %w, as other queues may have it", broker.ErrRefused, broker.ErrOutcomeUnknown)
}

// CheckQueue implements [broker.Broker]. A queue that exists answers.
func (b *Broker) CheckQueue(ctx context.Context, q topology.QueueSpec) error {
	_, err := b.InspectQueue(ctx, q.Name)
	return err
}

// CheckPublish implements [broker.Broker].
func (b *Broker) CheckPublish(ctx context.Context, exchange, routingKey string) error {
	m, err := brokerkit.Prepare(&broker.Message{Exchange: exchange, RoutingKey: routingKey}, b.config.MaxBodySize)
	if err != nil {
		return err
	}
	return b.do(ctx, func() error { return b.checkPublish(&m) })
}

func (b *Broker) checkPublish(m *broker.Message) error {
	switch e, user := b.exchanges[m.Exchange], cmp.Or(b.config.Username, "guest"); {
	case e == nil:
		return fmt.Errorf("%w: the exchange %w", broker.ErrUnroutable, topology.ErrNotFound)
	case e.Internal:
		return fmt.Errorf("%w (exchange %q is internal)", topology.ErrAccessRefused, e.Name)
	case m.UserID != "" && m.UserID != user:
		return fmt.Errorf("%w: UserID is %q, but the user is %q", broker.ErrInvalid, m.UserID, user)
	}
	return nil
}
