package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// publishChannel is a channel in confirm mode.
type publishChannel struct {
	s  *session
	ch channel

	// These belong to the publishPool, and its mutex guards them.
	group     string
	users     int // the Publish calls that are sending on it
	idleSince time.Time

	mu          sync.Mutex
	unconfirmed map[string]*sentMessage // by message id, or by headerPublish where that id is taken
	abandoned   []*sentMessage          // those whose publisher has stopped waiting
	last        uint64                  // the latest confirm number given out
	lostConfirm bool                    // the channel closed before some message was confirmed
	closing     bool                    // nothing more may be sent
}

// sentMessage follows one message from being sent to being confirmed.
type sentMessage struct {
	err error

	channel     *publishChannel // nil unless the outcome is still to be read
	key         string          // in the channel's unconfirmed map
	confirm     *amqp.DeferredConfirmation
	bodySize    int
	toOneQueue  bool // it was sent to a queue by name
	delayPlugin bool // it is meant for a delayed-message exchange, which returns even what it keeps
	returned    bool // guarded by channel.mu

	session *session
	login   *login // that the session had when it was sent

	sent  time.Time // of a delayed message
	stale bool      // it relied on what the Conn remembers of the delay queues
}

func (s *session) openPublishChannel() (*publishChannel, error) {
	ch, err := s.openChannel()
	if err != nil {
		return nil, err
	}
	c := &publishChannel{s: s, ch: ch, unconfirmed: map[string]*sentMessage{}}
	// A return must be on record before the confirm that follows it is read. The
	// client hands it to each listener in turn, so the second holds it until then.
	returns, recorded := ch.NotifyReturn(make(chan amqp.Return)), ch.NotifyReturn(make(chan amqp.Return))
	if !s.spawn(func() { c.recordReturns(returns, recorded) }) {
		return nil, amqp.ErrClosed
	}
	if err := ch.Confirm(false); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *publishChannel) recordReturns(returns, recorded <-chan amqp.Return) {
	for r := range returns {
		key, ok := r.Headers[headerPublish].(string)
		if !ok {
			key = r.MessageId
		}
		c.mu.Lock()
		if sent := c.unconfirmed[key]; sent != nil {
			sent.returned = true
		}
		c.mu.Unlock()
		<-recorded
	}
}

// send writes m, which is prepared. If it fails, the broker does not have m.
func (c *publishChannel) send(ctx context.Context, m *Message, sent *sentMessage) error {
	done, err := c.lockWithRoom(ctx, len(m.Body) >= 4*largePiece)
	if err != nil {
		return fmt.Errorf("waiting for the broker to read: %w", err)
	}
	defer done()
	defer c.mu.Unlock()
	if c.closing {
		return amqp.ErrClosed
	}
	c.dropAbandoned()

	p, key := publishing(m), m.ID
	if _, carried := m.Headers[headerPublish]; carried || c.unconfirmed[key] != nil {
		key = "\n" + strconv.FormatUint(c.last, 10)
		p.Headers = amqp.Table{}
		maps.Copy(p.Headers, m.Headers)
		p.Headers[headerPublish] = key
	}
	// RabbitMQ 3.13 returns every mandatory direct reply, even one that it delivers.
	mandatory := !m.AllowUnroutable && !isDirectReply(m.Exchange, m.RoutingKey)
	confirm, err := c.ch.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, mandatory, false, p)
	if err != nil {
		return err
	}
	sent.channel, sent.key, sent.confirm, sent.bodySize = c, key, confirm, len(m.Body)
	sent.session, sent.login = c.s, c.s.login.Load()
	sent.toOneQueue = m.Exchange == "" && m.Headers["CC"] == nil && m.Headers["BCC"] == nil || m.Delay > 0
	ms, _ := field.Int(m.Headers["x-delay"])
	sent.delayPlugin = ms > 0 && m.Exchange != "" && m.Delay <= 0
	c.unconfirmed[key], c.last = sent, confirm.DeliveryTag
	return nil
}

// lockWithRoom locks mu at a moment when the socket has room for a message. The
// caller must call done once it has written the message.
func (c *publishChannel) lockWithRoom(ctx context.Context, large bool) (done func(), err error) {
	for done = func() {}; ; {
		if large {
			if done, err = c.s.sock.writeDirectly(ctx); err != nil {
				return nil, err
			}
		}
		c.mu.Lock()
		full := c.s.sock.full()
		if full == nil {
			return done, nil
		}
		c.mu.Unlock()
		done()
		if err := c.s.await(ctx, full); err != nil {
			return nil, err
		}
	}
}

// dropAbandoned forgets the abandoned messages that have since been answered.
// The caller holds mu.
func (c *publishChannel) dropAbandoned() {
	for len(c.abandoned) > 0 && c.abandoned[0].answered() {
		delete(c.unconfirmed, c.abandoned[0].key)
		c.lostConfirm = c.lostConfirm || c.ch.IsClosed() // this message may be what closed it
		c.abandoned = c.abandoned[1:]
	}
}

// empty reports whether no message on the channel is waiting for its confirm.
func (c *publishChannel) empty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropAbandoned()
	return len(c.unconfirmed) == 0
}

// close first stops the publishers. The client would send their messages after
// asking to close, and the broker answers that by closing the connection.
func (c *publishChannel) close() error {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	return c.ch.Close()
}

func (m *sentMessage) answered() bool {
	select {
	case <-m.confirm.Done():
		return true
	default:
		return false
	}
}

// wait returns the message's outcome. It may be called again.
func (m *sentMessage) wait(ctx context.Context) error {
	c := m.channel
	if c == nil {
		return m.err
	}
	m.channel = nil
	if !m.answered() {
		select {
		case <-m.confirm.Done():
		case <-ctx.Done():
			c.mu.Lock()
			c.abandoned = append(c.abandoned, m)
			c.mu.Unlock()
			m.err = c.s.noteAlarm(fmt.Errorf("%w: waiting for the confirm: %w", ErrOutcomeUnknown, ctx.Err()))
			return m.err
		}
	}
	acked := m.confirm.Acked()
	lost := !acked && c.ch.IsClosed()
	c.mu.Lock()
	delete(c.unconfirmed, m.key)
	returned, alone := m.returned, len(c.unconfirmed) == 0 && !c.lostConfirm
	c.lostConfirm = c.lostConfirm || lost
	c.mu.Unlock()

	switch {
	case returned && m.delayPlugin:
		m.err = fmt.Errorf("%w; %w, as a delayed-message exchange says so of all that it keeps: set AllowUnroutable", ErrUnroutable, ErrOutcomeUnknown)
	case returned:
		m.err = ErrUnroutable
	case acked:
	case lost:
		m.err = c.explainLoss(m, alone)
	case m.toOneQueue:
		m.err = ErrRefused
	default:
		m.err = fmt.Errorf("%w; %w, as other queues may have it", ErrRefused, ErrOutcomeUnknown)
	}
	return m.err
}

// explainLoss returns the error of a message that was unconfirmed when the
// channel closed. If it was alone, a refusal can only have been of that message.
func (c *publishChannel) explainLoss(m *sentMessage, alone bool) error {
	err := c.s.publishRefusal(c.ch.reason())
	if tooLarge := c.s.publishers.checkSize(m.bodySize); tooLarge != nil {
		return tooLarge
	}
	if alone && (errors.Is(err, ErrUnroutable) || errors.Is(err, ErrInvalid) || errors.Is(err, topology.ErrAccessRefused)) {
		return err
	}
	return fmt.Errorf("%w: %v", ErrOutcomeUnknown, err) //nolint:errorlint // the cause may be another message's
}
