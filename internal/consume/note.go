package consume

import (
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// note is what a route knows about a message, and passes on in a header when it
// replaces the message with a copy. The header's fields are a stored format.
type note struct {
	suspect bool      // it may have crashed a process, so it runs alone
	crashes int       // returns that counted against it before it was copied
	retried bool      // this attempt is a retry, to which no TTL applies
	due     time.Time // it must not run before this
	expires time.Time // nor after this
}

// replacement returns a copy of j for the given queue that is the same message to
// a handler: same attempt, same origin, and what is left of its TTL.
func (r *Route) replacement(j *job, queue string, now time.Time) *broker.Message {
	fields := map[string]any{"queue": queue}
	if j.suspect {
		fields["suspect"] = true
	}
	if j.message.Redelivered {
		fields["redelivered"] = true
	}
	if j.retried && j.due.After(now) && !r.config.ordered() {
		fields["due"] = j.due.UnixMilli()
	}
	m := retryCopy(j.message, j.message.Attempt, map[string]any{field.HeaderNote: fields})
	m.RoutingKey = queue
	if j.message.TTL > 0 {
		delete(m.Headers, broker.HeaderOriginalExpiration) // the note has it
	}
	if expires := r.expiry(j); !expires.IsZero() {
		m.TTL = max(expires.Sub(now), time.Millisecond)
		fields["expires"], fields["ttl"] = expires.UnixMilli(), j.message.TTL.Milliseconds()
	}
	return m
}

// noteOf returns the fields of a replacement's note, for the caller to add to.
func noteOf(m *broker.Message) map[string]any { return m.Headers[field.HeaderNote].(map[string]any) }

// takeNote moves the note of a delivery from queue out of its headers and into j,
// and returns its fields. A note that was meant for another queue is ignored.
func takeNote(j *job, queue string) map[string]any {
	m := j.message
	fields, _ := m.Headers[field.HeaderNote].(map[string]any)
	if fields == nil {
		return nil
	}
	delete(m.Headers, field.HeaderNote)
	if field.Text(fields["queue"]) != queue {
		return nil
	}
	j.suspect = fields["suspect"] == true
	m.Redelivered = m.Redelivered || fields["redelivered"] == true
	if n, ok := field.Int(fields["crashes"]); ok {
		j.crashes = int(n)
	}
	if ms, ok := field.Int(fields["due"]); ok {
		j.due, j.retried = time.UnixMilli(ms), true
	}
	if ms, ok := field.Int(fields["expires"]); ok {
		ttl, _ := field.Int(fields["ttl"])
		j.expires, m.TTL = time.UnixMilli(ms), time.Duration(ttl)*time.Millisecond
	}
	return fields
}

// expiry returns when j's TTL or that of its queue ends, or zero. The broker does
// not say when a message was queued, so this counts from its timestamp if that is
// plausible, and otherwise from its arrival.
func (r *Route) expiry(j *job) (at time.Time) {
	if !j.expires.IsZero() || j.retried {
		return j.expires
	}
	if m := j.message; m.TTL > 0 {
		at = j.since.Add(m.TTL)
		if sent := m.Timestamp.Add(time.Second + m.TTL); sent.Before(at) && sent.After(j.since) { // a timestamp has whole seconds
			at = sent
		}
	}
	if ms, _ := field.Int(r.config.Queue.Arguments["x-message-ttl"]); ms > 0 {
		if inQueue := j.since.Add(time.Duration(ms) * time.Millisecond); at.IsZero() || inQueue.Before(at) {
			at = inQueue
		}
	}
	return at
}
