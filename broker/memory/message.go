package memory

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/field"
)

// message is a message as the broker keeps it. Queues share it, so once routed
// it never changes.
type message struct {
	broker.Message
	cc, bcc []string // further routing keys
	deaths  []death  // latest first

	// failures is how often a quorum queue has had it rejected, or has lost the
	// channel that held it. The next quorum queue shows that count on its first
	// delivery, and does not hold it against its delivery limit.
	failures int
}

// store returns a prepared message as it would come off the wire.
func store(m broker.Message) *message {
	m.Headers, m.Body = cloneTable(m.Headers), slices.Clone(m.Body)
	m.Timestamp = wholeSeconds(m.Timestamp)
	m.TTL = (m.TTL + time.Millisecond - 1).Truncate(time.Millisecond)
	m.Delay, m.AllowUnroutable, m.Attempt, m.Redelivered = 0, false, 0, false
	stored := &message{Message: m, cc: texts(m.Headers["CC"]), bcc: texts(m.Headers["BCC"])}
	delete(m.Headers, "BCC")
	return stored
}

func (m *message) keys() []string { return slices.Concat([]string{m.RoutingKey}, m.cc, m.bcc) }

func texts(list any) (out []string) {
	values, _ := list.([]any)
	for _, v := range values {
		if s, ok := v.(string); ok {
			out = append(out, s)
		}
	}
	return out
}

// cloneTable returns a normalized table as the wire carries it, and nil for an empty one.
func cloneTable(t map[string]any) map[string]any {
	if len(t) == 0 {
		return nil
	}
	return roundTimes(field.Clone(t)).(map[string]any)
}

// roundTimes cuts the times within v to whole seconds, in place where it can.
func roundTimes(v any) any {
	switch v := v.(type) {
	case time.Time:
		return wholeSeconds(v)
	case []any:
		for i := range v {
			v[i] = roundTimes(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = roundTimes(v[name])
		}
	}
	return v
}

func wholeSeconds(t time.Time) time.Time { return time.Unix(t.Unix(), 0) }

// entry is a message's place in one queue.
type entry struct {
	*message
	sequence uint64
	due      time.Time // when it expires, or its delay ends; zero if never

	returns        int // how often it came back to this queue
	countedReturns int // those of them that the delivery limit counts
}

// fail counts a failure, on a copy of the message.
func (e *entry) fail(q *queue) {
	if q.rules.quorum {
		m := *e.message
		m.failures++
		e.message = &m
	}
}

// delivery returns e for a consumer, which may change all of it.
func (e *entry) delivery(q *queue, tag uint64) *broker.Delivery {
	d := &broker.Delivery{Message: e.Message, Tag: tag}
	count := cmp.Or(e.countedReturns, e.failures)
	counted := q.rules.quorum && count > 0
	d.Body, d.Redelivered = slices.Clone(e.Body), counted || e.returns > 0
	acquired := q.rules.quorum && q.vhost.version >= RabbitMQ43 && e.returns > 0
	if e.Headers != nil || counted || acquired {
		d.Headers = field.Clone(e.Headers).(map[string]any)
	}
	if counted {
		d.Headers["x-delivery-count"] = int64(count)
	}
	if acquired {
		d.Headers["x-acquired-count"] = int64(e.returns)
	}
	brokerkit.Arrive(d, q.spec.Name)
	return d
}
