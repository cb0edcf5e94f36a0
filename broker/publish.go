package broker

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

const (
	// maxUnconfirmed is how far one Publish call runs ahead of its confirms.
	maxUnconfirmed = 2048

	// trialPatience bounds each wait for confirms that a trial causes, so that a
	// queue which does not answer cannot stop the messages for other queues.
	trialPatience = 2 * time.Second
)

// Publish sends msgs in order, without waiting between them, and returns nil
// once the broker has confirmed and routed them all. Otherwise it returns a
// [*PublishError]; one message's failure does not stop the others. During an
// outage or alarm it waits until ctx ends. It leaves msgs unchanged, and does
// not use them after it returns.
func (c *Conn) Publish(ctx context.Context, msgs ...*Message) error {
	if len(msgs) > 0 && msgs[0] != nil && msgs[0].Exchange == ladder.Due {
		// Unclaimed messages that go round again may be any service's, so this one's middleware must not change them.
		return c.publish(ctx, msgs...)
	}
	return c.publisher.Publish(ctx, msgs...)
}

// batch is the state of one Publish call. It stays on one channel for as long as
// it has unconfirmed messages there, which keeps them in order.
type batch struct {
	conn    *Conn
	mixed   bool                  // its messages go to several exchanges
	channel *publishChannel       // nil until the first message is sent
	earlier []sentMessage         // those before the one being sent that may be unconfirmed
	stalled bool                  // one of those has gone unanswered for trialPatience
	missing map[destination]error // exchanges that a trial has found missing
}

func (c *Conn) publish(ctx context.Context, msgs ...*Message) error {
	b := batch{conn: c}
	defer b.releaseChannel()
	for _, m := range msgs {
		b.mixed = b.mixed || m == nil || m.Exchange != msgs[0].Exchange || (m.Delay > 0) != (msgs[0].Delay > 0)
	}
	sent := make([]sentMessage, len(msgs))
	b.earlier = sent[:0]
	for i, m := range msgs {
		if i >= maxUnconfirmed {
			_ = sent[i-maxUnconfirmed].wait(ctx) // read again below
		}
		b.send(ctx, m, &sent[i])
		if sent[i].channel == nil && sent[i].refusedForOldToken(ctx) { // it was a trial, so the order is kept
			sent[i] = sentMessage{}
			b.send(ctx, m, &sent[i])
			sent[i].session = nil // one more try is all that it gets
		}
		b.earlier = b.earlier[:len(b.earlier)+1]
	}
	var failures []Failure
	for i, m := range msgs {
		err := sent[i].wait(ctx)
		delayQueueGone := sent[i].stale && errors.Is(err, ErrUnroutable)
		if delayQueueGone {
			c.delays.forget(sent[i].sent)
		}
		if delayQueueGone || sent[i].refusedForOldToken(ctx) {
			var again sentMessage
			b.send(ctx, m, &again)
			err = again.wait(ctx)
		}
		if err != nil {
			failures = append(failures, Failure{i, m, err})
		}
	}
	if failures != nil {
		return &PublishError{Failures: failures}
	}
	return nil
}

// refusedForOldToken reports whether the broker refused m, and may accept it now
// that the token has been renewed.
func (m *sentMessage) refusedForOldToken(ctx context.Context) bool {
	return m.err != nil && m.session != nil && m.session.renewAfter(ctx, m.err, m.login)
}

// send puts one message on the wire, or records in sent why it could not.
func (b *batch) send(ctx context.Context, original *Message, sent *sentMessage) {
	if original != nil && original.Delay > 0 {
		sent.sent = time.Now()
	}
	_, err := do(ctx, b.conn.publishing, func(s *session) (none struct{}, err error) {
		m, err := prepare[amqp.Table, amqp.Decimal](original, b.conn.config.MaxBodySize, s.conn.Config.FrameSize)
		if err != nil {
			return none, err
		}
		if m.Exchange == "" {
			if err := b.conn.newQueues.awaitSaved(ctx, m.RoutingKey); err != nil {
				return none, err
			}
		}
		if m.Delay > 0 {
			if err := b.conn.delay(ctx, &m, sent.sent, s.version); err != nil {
				if original.AllowUnroutable && errors.Is(err, ErrUnroutable) {
					err = nil
				}
				return none, err
			}
			sent.stale = true
		}
		for {
			// Try again if the channel closed, or an alarm began, before m was sent.
			err := b.sendOn(ctx, s, &m, sent)
			if ctx.Err() != nil && err != nil {
				return none, s.noteAlarm(err)
			} else if !errors.Is(err, amqp.ErrClosed) && !errors.Is(err, ErrBlocked) || !s.alive() {
				return none, err
			}
		}
	})
	if err != nil {
		sent.err = err
	}
}

// sendOn sends a prepared message. If it fails, the broker does not have it.
func (b *batch) sendOn(ctx context.Context, s *session, m *Message, sent *sentMessage) error {
	if err := s.awaitNoAlarm(ctx); err != nil {
		return err
	}
	if err := s.renewIfExpired(ctx); err != nil {
		return err
	}
	if err := s.publishers.checkSize(len(m.Body)); err != nil {
		return err
	}
	if err := b.missing[destination{m.Exchange, m.UserID}]; err != nil {
		return err
	}
	if isInbox(m.ReplyTo) {
		return s.sendRequest(ctx, m, sent)
	}
	if !s.publishers.accepts(m) && b.awaitEarlier(ctx) {
		b.releaseChannel()
		select {
		case s.publishers.trial <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		if !s.publishers.accepts(m) { // or else a trial that went first has found out
			return b.sendTrial(ctx, s, m, sent)
		}
		<-s.publishers.trial
	}
	if b.channel == nil || b.channel.s != s || b.channel.ch.IsClosed() {
		b.releaseChannel()
		var err error
		if b.channel, err = s.publishers.acquire(ctx, b.group(m)); err != nil {
			return err
		}
	}
	return b.channel.send(ctx, m, sent)
}

// sendTrial sends a message that the broker may refuse by closing the channel:
// the first to its destination, or the largest so far. It has a channel to
// itself until it is answered, so that it can fail no other message. The caller
// has taken the pool's trial slot, and sendTrial has it given back.
func (b *batch) sendTrial(ctx context.Context, s *session, m *Message, sent *sentMessage) error {
	pool := s.publishers
	c, err := pool.acquire(ctx, trialGroup)
	if err != nil {
		<-pool.trial
		return err
	}
	b.channel = c
	to, size, group := destination{m.Exchange, m.UserID}, len(m.Body), b.group(m)
	if err := c.send(ctx, m, sent); err != nil {
		pool.endTrial(c, group)
		return err
	}
	// Others wait for the result, so it is read even if this caller leaves.
	confirm, ended := sent.confirm, make(chan struct{})
	watch := func() {
		defer close(ended)
		select {
		case <-confirm.Done():
		case <-time.After(trialPatience): // a refusal would have come by now
		}
		if !c.ch.IsClosed() && s.alarm.Load().reason == "" {
			pool.noteAccepted(to, size)
		}
		pool.endTrial(c, group)
	}
	if !s.spawn(watch) {
		watch()
	}
	if s.await(ctx, ended) == nil && sent.answered() {
		if err := sent.wait(ctx); errors.Is(err, topology.ErrNotFound) && !sent.stale {
			if b.missing == nil {
				b.missing = map[destination]error{}
			}
			b.missing[to] = err
		}
	}
	return nil
}

// awaitEarlier waits for the batch's earlier messages to be answered, which
// frees it to change channels. It reports whether they were answered in time.
func (b *batch) awaitEarlier(ctx context.Context) bool {
	if b.stalled {
		return false
	}
	for ; len(b.earlier) > 0; b.earlier = b.earlier[1:] {
		if m := &b.earlier[0]; m.channel != nil {
			select {
			case <-m.confirm.Done():
				_ = m.wait(ctx) // read again by publish
			case <-time.After(trialPatience):
				b.stalled = true
				return false
			case <-ctx.Done():
				return false
			}
		}
	}
	return true
}

func (b *batch) group(m *Message) string {
	if b.mixed {
		return mixedGroup
	}
	return groupOf(m)
}

func (b *batch) releaseChannel() {
	if b.channel != nil {
		b.channel.s.publishers.release(b.channel)
		b.channel = nil
	}
}
