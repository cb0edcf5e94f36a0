package broker

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/topology"
)

// permit is what the broker checks about a publish, and answers by closing the
// channel under every other message in flight. So Warren asks first.
type permit struct{ exchange, userID string }

// maxPermits bounds the cache of a session.
const maxPermits = 4096

// CheckPublish implements [Broker].
func (c *Conn) CheckPublish(ctx context.Context, exchange, routingKey string) error {
	if _, err := c.config.Prepare(&Message{Exchange: exchange, RoutingKey: routingKey}); err != nil {
		return err
	}
	_, err := do(ctx, c.publishing, func(s *session) (struct{}, error) {
		return struct{}{}, s.probe(ctx, permit{exchange: exchange}, routingKey, false)
	})
	return err
}

// permit probes unless the session has seen p granted.
func (s *session) permit(ctx context.Context, p permit, routingKey string) error {
	if s.granted(p) {
		return nil
	}
	return s.probe(ctx, p, routingKey, true)
}

func (s *session) granted(p permit) bool {
	s.lanes.mu.RLock()
	defer s.lanes.mu.RUnlock()
	return s.lanes.permits[p]
}

// probe publishes in a transaction and rolls it back, which has the broker
// check the exchange, the permission and the user id, and deliver nothing.
func (s *session) probe(ctx context.Context, p permit, routingKey string, trustCache bool) error {
	alarm := s.alarm.Load()
	if alarm.reason != "" {
		return ErrBlocked
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.spawn(func() { // a connection learns of an alarm only by publishing
		if s.await(ctx, alarm.changed) == nil {
			cancel()
		}
	})
	_, err := withChannel(ctx, s, func(ch *amqp.Channel) (none struct{}, err error) {
		if trustCache && s.granted(p) { // while this waited for a channel
			return none, nil
		}
		closes := ch.NotifyClose(make(chan *amqp.Error, 1))
		if err = ch.Tx(); err == nil {
			_ = ch.Publish(p.exchange, routingKey, false, false, amqp.Publishing{UserId: p.userID}) // a failure shows in the rollback
			err = ch.TxRollback()
		}
		_ = ch.Close()
		if reason := <-closes; reason != nil {
			err = reason
		}
		return none, err
	})
	if errors.Is(err, context.Canceled) && s.alarm.Load() != alarm {
		return ErrBlocked
	} else if err != nil {
		return refusal(classify(err))
	}
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	if s.lanes.permits == nil || len(s.lanes.permits) >= maxPermits {
		s.lanes.permits = map[permit]bool{}
	}
	s.lanes.permits[p] = true
	return nil
}

// refusal words why the broker closed a publishing channel.
func refusal(err error) error {
	if errors.Is(err, topology.ErrNotFound) {
		return fmt.Errorf("%w: the exchange %w", ErrUnroutable, err)
	}
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.PreconditionFailed {
		return fmt.Errorf("%w: %s", ErrInvalid, e.Reason)
	}
	return err
}
