package broker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// CheckPublish implements [Broker].
func (c *Conn) CheckPublish(ctx context.Context, exchange, routingKey string) error {
	m, err := c.config.Prepare(&Message{Exchange: exchange, RoutingKey: routingKey})
	if err != nil {
		return err
	}
	_, err = do(ctx, c.publishing, func(s *session) (struct{}, error) { return struct{}{}, s.check(ctx, &m) })
	return err
}

// check finds out whether the broker would accept m, by publishing a blank
// message like it in a transaction that it rolls back.
//
// The broker routes such a message before the rollback, so it must not go where
// routing alone has an effect. RabbitMQ 3.13 would deliver a direct reply, and a
// recent-history exchange would keep it for later subscribers.
func (s *session) check(ctx context.Context, m *Message) error {
	to, key := destination{m.Exchange, m.UserID}, m.RoutingKey
	if to.exchange == "" {
		key = "" // no queue has this name, and the default exchange permits every key alike
	}
	blank := amqp.Publishing{UserId: m.UserID, Headers: amqp.Table{"x-recent-history-no-store": true}, Body: make([]byte, len(m.Body))}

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
	_, err := borrow(ctx, s.checks, func(ch channel) (struct{}, error) {
		_ = ch.Publish(to.exchange, key, false, false, blank) // a failure shows in the rollback
		err := ch.TxRollback()
		if err != nil && ch.IsClosed() {
			err = ch.reason()
		}
		return struct{}{}, err
	})
	if errors.Is(err, context.Canceled) && s.alarm.Load() != alarm {
		return ErrBlocked
	} else if err != nil {
		return s.publishRefusal(classify(err))
	}
	s.publishers.noteAccepted(to, len(blank.Body))
	return nil
}

// isDirectReply reports whether a message goes to a caller that uses direct reply-to.
func isDirectReply(exchange, routingKey string) bool {
	return exchange == "" && strings.HasPrefix(routingKey, field.DirectReplyTo+".")
}

var sizeRefusal = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// publishRefusal explains why the broker closed a publishing channel. If that
// was its limit on size, the session learns the limit.
func (s *session) publishRefusal(err error) error {
	if errors.Is(err, topology.ErrNotFound) {
		return fmt.Errorf("%w: the exchange %w", ErrUnroutable, err)
	}
	e, ok := errors.AsType[*amqp.Error](err)
	if !ok || e.Code != amqp.PreconditionFailed {
		return err
	}
	if match := sizeRefusal.FindStringSubmatch(e.Reason); match != nil {
		if limit, err := strconv.Atoi(match[1]); err == nil {
			s.publishers.noteSizeLimit(limit)
		}
	}
	return fmt.Errorf("%w: %s", ErrInvalid, e.Reason)
}
