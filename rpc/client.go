package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/request"
)

const (
	// The broker closes an inbox whose request meets a deleted exchange. So each
	// exchange has its own, up to maxInboxes; the rest share the default exchange's.
	maxInboxes = 16

	closeTimeout = 2 * time.Second
)

var errClosed = fmt.Errorf("the client is %w", broker.ErrClosed)

// Client makes calls, from any number of goroutines at once. One is enough for a
// program, and it works on after the broker has reconnected.
type Client struct {
	broker   broker.Broker
	idPrefix string
	opening  chan struct{} // holds a value while an inbox is being opened

	mu      sync.Mutex
	closed  bool
	lastID  uint64
	calls   map[string]*call        // those in flight, by id
	inboxes map[string]broker.Inbox // by exchange
}

type call struct {
	id     string
	reply  chan *broker.Message // has room for the first reply
	cancel context.CancelCauseFunc
}

// NewClient returns a client that sends its requests through b and b's publishing
// middleware. It does not use the broker until the first call.
func NewClient(b broker.Broker) *Client {
	return &Client{
		broker: b, idPrefix: request.NewIDPrefix(), opening: make(chan struct{}, 1),
		calls: map[string]*call{}, inboxes: map[string]broker.Inbox{},
	}
}

// Close fails the calls in flight, and all later ones, with [broker.ErrClosed]. It
// leaves the broker open. Closing twice is harmless.
func (c *Client) Close() error {
	c.mu.Lock()
	c.closed = true
	for _, call := range c.calls {
		call.cancel(errClosed)
	}
	c.mu.Unlock()

	c.opening <- struct{}{} // an inbox that was being opened is now in the map, or has failed
	defer func() { <-c.opening }()
	c.mu.Lock()
	inboxes := c.inboxes
	c.inboxes = map[string]broker.Inbox{}
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var errs []error
	for _, inbox := range inboxes {
		errs = append(errs, inbox.Close(ctx))
	}
	return errors.Join(errs...)
}

// roundTrip sends m and returns the first reply to it.
func (c *Client) roundTrip(ctx context.Context, m *broker.Message) (*broker.Message, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	call, err := c.begin(cancel)
	if err != nil {
		return nil, err
	}
	defer c.end(call)

	m.CorrelationID, m.ID = call.id, cmp.Or(m.ID, call.id)
	inbox, err := c.send(ctx, m)
	if err == nil {
		select {
		case reply := <-call.reply:
			return reply, nil
		case <-inbox.Done():
			err = fmt.Errorf("%w: the reply can no longer arrive: %w", broker.ErrOutcomeUnknown, inbox.Err())
		case <-ctx.Done():
			err = fmt.Errorf("%w: waiting for the reply: %w", broker.ErrOutcomeUnknown, ctx.Err())
		}
	}
	select {
	case reply := <-call.reply: // it came just before the failure
		return reply, nil
	default:
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return nil, err
}

func (c *Client) begin(cancel context.CancelCauseFunc) (*call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	c.lastID++
	call := &call{c.idPrefix + strconv.FormatUint(c.lastID, 10), make(chan *broker.Message, 1), cancel}
	c.calls[call.id] = call
	return call, nil
}

func (c *Client) end(call *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, call.id)
}

// receive gives a reply to its call. It drops one that is late, repeated or unknown.
func (c *Client) receive(reply *broker.Message) {
	c.mu.Lock()
	call := c.calls[reply.CorrelationID]
	c.mu.Unlock()
	if call != nil {
		select {
		case call.reply <- reply:
		default:
		}
	}
}

// send publishes m, and returns the inbox that its reply will come to.
func (c *Client) send(ctx context.Context, m *broker.Message) (broker.Inbox, error) {
	for {
		inbox, err := c.inboxFor(ctx, m.Exchange)
		if err != nil {
			return nil, err
		}
		m.ReplyTo = inbox.Address()
		if err = c.broker.Publish(ctx, m); err == nil {
			return inbox, nil
		}
		if inboxEnded := errors.Is(err, broker.ErrInvalid) && errors.Is(err, broker.ErrClosed); !inboxEnded {
			return nil, broker.Errors(err, 1)[0]
		}
		// The request was not sent, so it is safe to try the next inbox.
		select {
		case <-inbox.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// inboxFor returns the inbox for requests to exchange, and opens one if there is
// none or it has ended.
func (c *Client) inboxFor(ctx context.Context, exchange string) (broker.Inbox, error) {
	if _, inbox := c.lookUp(exchange); inbox != nil && inbox.Err() == nil {
		return inbox, nil
	}
	select {
	case c.opening <- struct{}{}:
		defer func() { <-c.opening }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w while waiting for a connection", ctx.Err())
	}
	key, inbox := c.lookUp(exchange)
	if inbox != nil {
		if inbox.Err() == nil {
			return inbox, nil // another call has opened it meanwhile
		}
		_ = inbox.Close(ctx) // it has ended, so nothing is left that could fail
	}
	inbox, err := c.broker.OpenInbox(ctx, c.receive)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inboxes[key] = inbox
	return inbox, nil
}

// lookUp returns the key of exchange in c.inboxes, and the inbox there, if any.
func (c *Client) lookUp(exchange string) (key string, inbox broker.Inbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inboxes[exchange] == nil && len(c.inboxes) >= maxInboxes {
		exchange = ""
	}
	return exchange, c.inboxes[exchange]
}
