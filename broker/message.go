package broker

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/migration"
)

// Message is a message, published and delivered alike.
type Message struct {
	// An empty Exchange sends the message to the queue that RoutingKey names.
	// A retried delivery shows the exchange and key it was first sent with.
	Exchange, RoutingKey string

	// ID and Timestamp are filled in on the wire if unset. A timestamp travels
	// in whole seconds.
	ID        string
	Timestamp time.Time

	CorrelationID, Type          string
	ContentType, ContentEncoding string
	ReplyTo, AppID               string
	UserID                       string // the broker checks it against the login
	Priority                     uint8

	// Headers may hold nil, booleans, numbers, strings, times, Decimals, and
	// slices and string-keyed maps of those. Integers of a type that AMQP lacks,
	// int included, arrive as int64; slices as []any; maps as map[string]any.
	// On delivery it is never nil.
	Headers map[string]any

	Body []byte

	// TTL is how long the message may wait in a queue before it is dead-lettered.
	TTL time.Duration

	// Delay keeps the message in the broker for this long, at most
	// topology.MaxDelay, before it reaches the queue that RoutingKey names.
	// Exchange and TTL must be unset.
	Delay time.Duration

	// AllowUnroutable lets the broker drop the message if no queue is bound for
	// it, as suits an event that may have no subscriber.
	AllowUnroutable bool

	// Transient lets a classic queue lose the message in a restart.
	Transient bool

	// These are set on delivery.
	Queue       string
	Attempt     int  // from 1
	Redelivered bool // this attempt may have begun before
}

// Decimal is an AMQP decimal header: Value divided by ten to the Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// The headers of retry and dead-letter copies. Those without "warren" in their
// name are shared with the Spring starter.
const (
	HeaderOriginalExchange   = "x-original-exchange"
	HeaderOriginalRoutingKey = "x-original-routingKey"
	HeaderOriginalQueue      = "x-original-queue"
	HeaderAttempt            = "x-warren-attempt"         // which attempt a retry copy is
	HeaderArrivedWith        = "x-warren-arrived-with"    // what Forward took off a retry copy, to be put back
	HeaderFailedAttempts     = "x-warren-failed-attempts" // how many a dead letter had
	HeaderDeadLetterExchange = "x-dead-letter-exchange"
	HeaderDeadLetterQueue    = "x-dead-letter-queue"
	HeaderException          = "x-exception-message"
	HeaderRootCause          = "x-exception-root-cause-message"
	HeaderStackTrace         = "x-exception-stacktrace"
	HeaderFailedAt           = "x-recover-time"

	// These keep what the sender said and a copy cannot repeat. Unlike UserID
	// itself, the header is not checked by the broker.
	HeaderOriginalUserID     = "x-warren-user-id"
	HeaderOriginalExpiration = "x-warren-expiration" // the TTL in milliseconds
	HeaderOriginalCC         = "x-warren-cc"
)

// HeaderUnreadable marks a delivery that lacks some of its headers, because the
// AMQP client cannot read them, and says why. The broker has the message whole.
// A router does not give it to a handler, and Publish refuses it.
const HeaderUnreadable = "x-warren-unreadable"

const (
	headerPriority = "x-warren-priority" // see ladder.MaxPriority
	headerDue      = "x-warren-due"      // when a delay ends, in Unix milliseconds
	headerPublish  = "x-warren-publish"  // tells apart messages in flight with one id
	headerReturns  = "x-delivery-count"
	headerAcquired = "x-acquired-count"
)

var (
	deathHeaders = []string{
		"x-death", "x-first-death-exchange", "x-first-death-queue", "x-first-death-reason",
		"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason",
	}
	retryHeaders = []string{HeaderOriginalExchange, HeaderOriginalRoutingKey, HeaderOriginalQueue, HeaderAttempt, HeaderArrivedWith}

	// journeyHeaders describe one message's way through the broker. Sent again,
	// they would route it twice, mislead, or have it dropped as a cycle.
	journeyHeaders = slices.Concat(deathHeaders, retryHeaders, []string{
		"CC", "BCC", field.HeaderNote, headerReturns, headerAcquired, HeaderFailedAttempts, HeaderDeadLetterExchange,
		HeaderDeadLetterQueue, HeaderException, HeaderRootCause, HeaderStackTrace, HeaderFailedAt,
		HeaderOriginalUserID, HeaderOriginalExpiration, HeaderOriginalCC, headerDue,
	})
)

// Forward returns a delivered message as a new one: without its delivery
// fields, user id, CC, retry state or record of failure. The copy has headers
// of its own, never nil, and shares the body. Publish does this by itself to a
// message whose Queue is set.
func (m *Message) Forward() *Message {
	out := *m
	out.Queue, out.Attempt, out.Redelivered, out.UserID = "", 0, false, ""
	out.Headers = make(map[string]any, len(m.Headers))
	maps.Copy(out.Headers, m.Headers)
	remove(out.Headers, journeyHeaders...)
	return &out
}

// arrive turns a message as it came off queue into what a handler sees, by
// moving bookkeeping out of its headers and into its fields.
func (d *Delivery) arrive(queue string) {
	d.Queue, d.Attempt = queue, 1
	if d.Headers == nil {
		d.Headers = map[string]any{}
	}
	h := d.Headers
	bookkeeping := false
	for name := range h {
		bookkeeping = bookkeeping || len(name) > 2 && name[:2] == "x-"
	}
	if !bookkeeping {
		return
	}
	for _, name := range []string{headerReturns, headerAcquired} {
		if n, ok := field.Int(h[name]); ok && d.Redelivered {
			d.Returns = max(d.Returns, int(n))
		}
	}
	if n, ok := field.Int(h[headerPriority]); ok && n > ladder.MaxPriority && n <= math.MaxUint8 {
		d.Priority = uint8(n)
	}
	remove(h, headerReturns, headerAcquired, headerPriority, headerPublish)
	delayed := ladder.Owns(field.Text(h["x-last-death-queue"]))
	if delayed {
		remove(h, deathHeaders...)
	}
	d.noteIfEarly()
	if origin, moved := migration.TakeOrigin(d.Exchange, h); moved {
		d.Exchange, d.Attempt, d.Moved = origin.Exchange, origin.Attempt, true
		return
	}
	// Retry state counts only on a copy that was sent straight back to its queue,
	// or has come out of the delay queues to the one that took its queue's place.
	redirected := delayed && h[HeaderAttempt] != nil
	if field.Text(h[HeaderOriginalQueue]) != queue && !redirected || d.Exchange != "" {
		return
	}
	if exchange, ok := field.LookupText(h, HeaderOriginalExchange); ok && len(exchange) <= field.MaxName {
		d.Exchange = exchange
	}
	if key, ok := field.LookupText(h, HeaderOriginalRoutingKey); ok && len(key) <= field.MaxName {
		d.RoutingKey = key
	}
	if n, ok := field.Int(h[HeaderAttempt]); ok {
		d.Attempt = int(min(max(n, 1), 1<<30))
	}
	earlier, _ := h[HeaderArrivedWith].(map[string]any)
	remove(h, retryHeaders...)
	maps.Copy(h, earlier)
}

func remove(headers map[string]any, names ...string) {
	for _, name := range names {
		delete(headers, name)
	}
}
