package broker

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
)

// Inbox receives replies by RabbitMQ's direct reply-to, with no queue. It does not
// outlive its connection, and a reply that comes after its end is dropped.
// Package rpc is built on it. Close it even after it has ended.
type Inbox interface {
	// Address is the ReplyTo of a request whose reply is to come here. Publish
	// the request on the broker that opened the inbox. Once the inbox has ended
	// the request is not sent, and its error is both ErrInvalid and ErrClosed.
	Address() string

	// Done is closed after the last reply has been delivered. Err then says why.
	Done() <-chan struct{}
	Err() error

	Close(ctx context.Context) error
}

// OpenInbox implements [Broker].
func (c *Conn) OpenInbox(ctx context.Context, deliver func(*Message)) (Inbox, error) {
	return do(ctx, c.publishing, func(s *session) (Inbox, error) {
		return call(ctx, s, func() (Inbox, error) { return s.openInbox(deliver) },
			func(unwanted Inbox) { _ = unwanted.Close(context.WithoutCancel(ctx)) })
	})
}

// inbox is a publishing channel that also consumes, since the broker sends a
// direct reply to the channel that the request came from. The session's
// publishPool keeps it under its address.
type inbox struct {
	channel *publishChannel
	address string
	done    chan struct{}
	err     error
}

func (s *session) openInbox(deliver func(*Message)) (Inbox, error) {
	in := &inbox{address: field.InboxPrefix + rand.Text(), done: make(chan struct{})}
	var err error
	if in.channel, err = s.openPublishChannel(); err != nil {
		return nil, err
	}
	s.publishers.addInbox(in.address, in.channel)
	const noAck = true
	replies, err := in.channel.ch.Consume(field.DirectReplyTo, "", noAck, false, false, false, nil)
	if err == nil && !s.spawn(func() { in.receive(replies, deliver) }) {
		err = amqp.ErrClosed
	}
	if err != nil { // the channel is closed in either case
		in.forget()
		return nil, fmt.Errorf("subscribing to direct replies: %w", err)
	}
	return in, nil
}

func (in *inbox) receive(replies <-chan amqp.Delivery, deliver func(*Message)) {
	for reply := range replies {
		deliver(&delivery(field.DirectReplyTo, &reply).Message)
	}
	_ = in.closeChannel() // it is still open if the broker cancelled the subscription
	in.forget()
	in.err = in.channel.ch.reason()
	close(in.done)
}

// forget takes the inbox out of its session.
func (in *inbox) forget() { in.channel.s.publishers.removeInbox(in.address) }

func (in *inbox) closeChannel() error {
	in.forget()
	return in.channel.close()
}

func (in *inbox) Close(ctx context.Context) error {
	s := in.channel.s
	_, err := call(ctx, s, func() (struct{}, error) { return struct{}{}, in.closeChannel() }, nil)
	if !s.alive() {
		return nil
	}
	return err
}

func (in *inbox) Address() string { return in.address }

func (in *inbox) Done() <-chan struct{} { return in.done }

func (in *inbox) Err() error {
	select {
	case <-in.done:
		return in.err
	default:
		return nil
	}
}

func isInbox(replyTo string) bool { return strings.HasPrefix(replyTo, field.InboxPrefix) }

// sendRequest sends m on the channel of the inbox that it names. A refusal would
// close that inbox under every call that awaits a reply, and m cannot have a
// trial on another channel, so the broker is asked first.
func (s *session) sendRequest(ctx context.Context, m *Message, sent *sentMessage) error {
	c := s.publishers.inbox(m.ReplyTo)
	if c == nil || c.ch.IsClosed() {
		return fmt.Errorf("%w: ReplyTo names an inbox that is %w, or is another connection's", ErrInvalid, ErrClosed)
	}
	if !s.publishers.accepts(m) {
		if err := s.check(ctx, m); err != nil {
			return err
		}
	}
	return c.send(ctx, m, sent)
}

// wireReplyTo returns what is sent for a message's ReplyTo.
func wireReplyTo(replyTo string) string {
	if isInbox(replyTo) {
		return field.DirectReplyTo
	}
	return replyTo
}
