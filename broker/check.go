package broker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// CheckPublish implements [Broker].
func (c *Conn) CheckPublish(ctx context.Context, exchange, routingKey string) error {
	m, err := prepareOffline(&Message{Exchange: exchange, RoutingKey: routingKey}, c.config.MaxBodySize)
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
	err := s.checks.run(ctx, func(ch *amqp.Channel) error { return ch.Publish(to.exchange, key, false, false, blank) })
	if errors.Is(err, context.Canceled) && s.alarm.Load() != alarm {
		return ErrBlocked
	} else if err != nil {
		return s.publishRefusal(classify(err))
	}
	s.publishers.noteAccepted(to, len(blank.Body))
	return nil
}

// checker runs publishing commands in transactions that it rolls back. Those that
// wait for a channel at the same time share a transaction, and so a round trip.
type checker struct {
	*callPool

	mu      sync.Mutex
	waiting *checkGroup // the group that has not been sent yet, if any
}

type checkGroup struct {
	commands []command
	done     chan struct{}
	err      error
}

func (c *checker) run(ctx context.Context, publish command) error {
	c.mu.Lock()
	g := c.waiting
	if g == nil || len(g.commands) == maxPipelined {
		g = &checkGroup{done: make(chan struct{})}
		if !c.s.spawn(func() { c.runGroup(g) }) {
			c.mu.Unlock()
			return amqp.ErrClosed
		}
		c.waiting = g
	}
	g.commands = append(g.commands, publish)
	c.mu.Unlock()

	if err := c.s.await(ctx, g.done); err != nil {
		return err
	}
	if g.err == nil || len(g.commands) == 1 || errors.Is(g.err, errChannelLimit) {
		return g.err
	}
	return c.rollBack(ctx, func() []command { return []command{publish} }) // alone, to learn whether it was the one refused
}

func (c *checker) runGroup(g *checkGroup) {
	defer close(g.done)
	take := func() []command {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.waiting == g {
			c.waiting = nil
		}
		return g.commands
	}
	g.err = c.rollBack(c.s.life, take)
	take() // in case it got no channel
}

// rollBack asks for the commands once it has a channel for them.
func (c *checker) rollBack(ctx context.Context, commands func() []command) error {
	_, err := borrow(ctx, c.callPool, func(ch channel) (struct{}, error) {
		return struct{}{}, c.s.pipeline(ch, commands(), ch.TxRollback)
	})
	return err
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
