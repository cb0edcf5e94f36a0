package broker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/topology"
)

// Properties and headers travel in one frame, and a delivery that overfills it
// kills its consumer's connection. Room is kept for what the broker adds.
const (
	defaultFrameSize   = 128 << 10
	defaultMaxBodySize = 16 << 20

	roomToDeliver = 128     // framing and the delivery count
	roomToExpire  = 4 << 10 // x-death and its kin
	roomToWait    = 8 << 10 // one x-death entry for each delay queue
)

// prepareOffline is prepare without a connection, and so with none of the AMQP client's types.
func prepareOffline(m *Message, maxBody int) (Message, error) {
	return prepare[map[string]any, Decimal](m, maxBody, defaultFrameSize)
}

// prepare checks m and returns it as it is sent: with an id, a timestamp, and
// headers whose tables are of type T and decimals of type D. The result may share
// m's headers and body. The error wraps [ErrInvalid].
func prepare[T ~map[string]any, D ~field.Decimal](m *Message, maxBody, frameSize int) (Message, error) {
	if m == nil {
		return Message{}, fmt.Errorf("%w: nil", ErrInvalid)
	}
	if why, cut := m.Headers[HeaderUnreadable]; cut {
		return Message{}, fmt.Errorf("%w: it would not be sent whole: %.400v", ErrInvalid, why)
	}
	if m.Queue != "" {
		m = m.Forward()
	}
	out := *m
	if out.ID == "" {
		out.ID = uuid.Must(uuid.NewV7()).String()
	}
	if out.Timestamp.IsZero() {
		out.Timestamp = time.Now()
	}
	headers, size, err := field.Normalize[T, D](m.Headers)
	if err != nil {
		return Message{}, fmt.Errorf("%w: headers: %w", ErrInvalid, err)
	}
	out.Headers = headers
	if err := cmp.Or(out.checkSizes(size, maxBody, frameSize), out.checkRouting()); err != nil {
		return Message{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return out, nil
}

func (m *Message) checkSizes(size, maxBody, frameSize int) error {
	names := [...]string{"Exchange", "RoutingKey", "ID", "CorrelationID", "Type", "ContentType", "ContentEncoding", "ReplyTo", "AppID", "UserID"}
	for i, value := range [...]string{m.Exchange, m.RoutingKey, m.ID, m.CorrelationID, m.Type, m.ContentType, m.ContentEncoding, m.ReplyTo, m.AppID, m.UserID} {
		if len(value) > field.MaxName {
			return fmt.Errorf("%s is %d bytes, over the limit of %d", names[i], len(value), field.MaxName)
		}
		if i > 1 { // the first two have a frame of their own
			size += 1 + len(value)
		}
	}
	// A copy's body has been through the broker already, and a dead letter is at its last stop.
	isCopy := m.Headers[HeaderOriginalQueue] != nil || m.Headers[migration.HeaderMoved] != nil
	if limit := cmp.Or(maxBody, defaultMaxBodySize); len(m.Body) > limit && !isCopy {
		return fmt.Errorf("the body is %d bytes, over the limit of %d (Config.MaxBodySize)", len(m.Body), limit)
	}
	room := roomToDeliver
	if _, dead := m.Headers[HeaderFailedAttempts]; !dead {
		room += roomToExpire
	}
	if m.Delay > 0 {
		room += roomToWait
	}
	if limit := max(frameSize-room, frameSize/2); size > limit {
		return fmt.Errorf("headers and properties are %d bytes, over the limit of %d", size, limit)
	}
	return nil
}

func (m *Message) checkRouting() error {
	const maxTTL = 10 * 365 * 24 * time.Hour
	copied := false
	for _, name := range [...]string{"CC", "BCC"} {
		if keys, set := m.Headers[name]; set {
			if _, ok := keys.([]any); !ok {
				return fmt.Errorf("the %s header must be a list of routing keys, not %T", name, keys)
			}
			copied = true
		}
	}
	switch {
	case m.TTL < 0 || m.TTL > maxTTL:
		return fmt.Errorf("TTL %v is not between 0 and 10 years", m.TTL)
	case m.ReplyTo == field.DirectReplyTo:
		return errors.New("direct reply-to needs a subscription; use package rpc, or the address of an Inbox")
	case m.Delay <= 0: // a time that has passed is now
		return nil
	case m.Delay > topology.MaxDelay:
		return fmt.Errorf("Delay %v is over the limit of %d days; the outbox can wait longer", m.Delay, topology.MaxDelay/(24*time.Hour))
	case m.Exchange != "" || copied:
		return errors.New("Delay addresses one queue: leave Exchange and CC unset and put the queue's name in RoutingKey, " +
			"or reach an exchange through a waiting queue (topology.Queue.TTL and DeadLetterTo) or the outbox")
	case !field.OneLine(m.RoutingKey):
		return errors.New("Delay addresses one queue, and RoutingKey is not a queue's name: it must be one line of UTF-8")
	case m.TTL > 0:
		return errors.New("Delay cannot be combined with TTL, which the wait would clear; set topology.Queue.TTL on the queue instead")
	}
	return nil
}
