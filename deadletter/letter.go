package deadletter

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/msgjson"
)

// HeaderRequeueCount is how often the requeue command has sent a message back.
// It is an int32, the only width that the Spring starter reads.
const HeaderRequeueCount = "x-requeue-count"

// HeaderEdited is on a message that was changed when it was replayed. It holds the
// [Letter.Ref] of the original.
const HeaderEdited = "x-warren-edited"

const refPrefix = "ref:"

// Letter is a dead letter, and what its headers say of its failure. A field that
// they say nothing of is zero.
type Letter struct {
	broker.Message // as it lies in the dead-letter queue

	Origin   Origin
	Cause    string    // the error, or else the broker's reason; never empty
	Stack    string    // the chain of errors, or a stack trace
	FailedAt time.Time // or else when it was published
	Undated  bool      // no time of failure was recorded, so FailedAt is the message's timestamp
	Attempts int
	Requeues int // see HeaderRequeueCount

	tag      uint64
	identity fingerprint // set once a Selection has worked it out
}

// Origin is the queue that a letter failed in, and how it was addressed.
type Origin struct {
	Queue      string `json:"queue"`
	Exchange   string `json:"exchange"`
	RoutingKey string `json:"routingKey"`
}

// Ref returns a name for the letter that is made from its content, for picking
// out one whose id is missing or shared. [Filter.IDs] accepts it.
func (l *Letter) Ref() string { return fmt.Sprintf("%s%016x", refPrefix, uint64(l.fingerprint())) }

// fingerprint is a hash of all of a letter that stays the same from look to look.
type fingerprint uint64

func (l *Letter) fingerprint() fingerprint {
	if l.identity != 0 {
		return l.identity
	}
	m := l.Message
	m.Attempt, m.Redelivered, m.Body = 0, false, nil
	encoded, err := msgjson.MarshalDelivered(&m)
	if err != nil { // a header that JSON cannot hold
		encoded = fmt.Append(nil, m)
	}
	sum := sha256.New()
	sum.Write(encoded)
	sum.Write(l.Body)
	return fingerprint(binary.BigEndian.Uint64(sum.Sum(nil)))
}

// TraceID returns the id in the letter's W3C traceparent header, or "".
func (l *Letter) TraceID() string { return field.TraceID(l.Headers) }

// Read returns the letter that m is, given a message that was delivered from a
// dead-letter queue. The two share their headers and body.
func Read(m *broker.Message) *Letter {
	// A letter may have two records of failure: the headers that a consumer wrote,
	// and the broker's x-death. Either may be left over from earlier in its life.
	h := m.Headers
	l := &Letter{Message: *m, Requeues: count(h[HeaderRequeueCount])}
	l.Origin = Origin{field.Text(h[broker.HeaderOriginalQueue]), field.Text(h[broker.HeaderOriginalExchange]), field.Text(h[broker.HeaderOriginalRoutingKey])}
	l.Stack, l.FailedAt = field.Text(h[broker.HeaderStackTrace]), failureTime(field.Text(h[broker.HeaderFailedAt]))
	l.Attempts = count(h[broker.HeaderFailedAttempts])
	outer, root := field.Text(h[broker.HeaderException]), field.Text(h[broker.HeaderRootCause])
	if l.Cause = cmp.Or(outer, root); l.Attempts == 0 {
		l.Cause = cmp.Or(root, outer) // Spring's outer exception only says that a listener threw
	}

	sentHere := (l.Cause != "" || l.Attempts > 0) && cmp.Or(field.Text(h[broker.HeaderDeadLetterQueue]), m.Queue) == m.Queue
	if death := lastDeath(h, m.Queue); death != nil {
		at, _ := death["time"].(time.Time)
		if !sentHere || !l.FailedAt.IsZero() && at.After(l.FailedAt) {
			l.readDeath(death, at)
		}
	}
	if l.Origin.Queue == m.Queue {
		l.Origin = Origin{}
	}
	if l.FailedAt.IsZero() {
		l.FailedAt, l.Undated = m.Timestamp, true
	}
	if year := l.FailedAt.Year(); year < 1971 || year > 9998 { // a publisher's milliseconds, say, taken for seconds
		l.FailedAt = time.Time{}
	}
	l.Cause = cmp.Or(l.Cause, "no cause was recorded")
	return l
}

var reasons = map[string]string{
	"expired":        "expired: it waited in the queue for longer than its TTL",
	"rejected":       "rejected: a consumer refused it without recording why",
	"maxlen":         "maxlen: the queue was full",
	"delivery_limit": "delivery_limit: it was delivered too often without being settled; it may crash its consumer",
}

func (l *Letter) readDeath(death map[string]any, at time.Time) {
	reason := field.Text(death["reason"])
	l.Cause, l.Stack, l.FailedAt, l.Attempts = cmp.Or(reasons[reason], reason), "", at, 0
	if queue := field.Text(death["queue"]); queue == l.Origin.Queue { // a retry, which knows its first address
		l.Attempts = count(l.Headers[broker.HeaderAttempt])
	} else {
		l.Origin = Origin{Queue: queue, Exchange: field.Text(death["exchange"])}
		if keys, _ := death["routing-keys"].([]any); len(keys) > 0 {
			l.Origin.RoutingKey = field.Text(keys[0])
		}
	}
}

// lastDeath returns the entry of x-death that brought a letter to dlq, if any.
func lastDeath(h map[string]any, dlq string) (last map[string]any) {
	deaths, _ := h["x-death"].([]any)
	for _, entry := range deaths {
		death, _ := entry.(map[string]any)
		queue := field.Text(death["queue"])
		switch {
		case queue == "" || queue == dlq || ladder.Owns(queue):
		case queue == field.Text(h["x-last-death-queue"]) && field.Text(death["reason"]) == field.Text(h["x-last-death-reason"]):
			return death
		case last == nil: // the latest comes first
			last = death
		}
	}
	return last
}

// zones holds the offsets, in hours, of the abbreviations that mean one thing.
var zones = map[string]int{
	"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "BRT": -3,
	"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
	"HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}

// failureTime reads a time as Java prints it. It is zero if the zone could be any
// of several, and is not this machine's.
func failureTime(text string) time.Time {
	t, err := time.Parse("Mon Jan 02 15:04:05 MST 2006", text)
	if err != nil || t.Location() == time.UTC || t.Location() == time.Local {
		return t
	}
	name, _ := t.Zone()
	if hours, known := zones[name]; known || name == "GMT" {
		return t.UTC().Add(-time.Duration(hours) * time.Hour)
	}
	return time.Time{}
}

func count(v any) int {
	n, _ := field.Int(v)
	return int(min(max(n, 0), 1<<30))
}
