package warrentest

import (
	"slices"
	"strings"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuelock"
)

// shelf is one list of recorded messages.
type shelf struct {
	kind  kind
	queue string
}

type kind int

const (
	published kind = iota
	delivered
	retried
	deadLettered
)

// Published returns what the service has published and the broker has taken, as
// the publishing middleware left it. It leaves out what the test sent, and the
// router's retries and dead letters.
func (b *Broker) Published() []*broker.Message { return b.recorded(shelf{kind: published}) }

// Delivered returns every delivery from queue as it arrived, so a message is
// there once for each attempt that came through the broker. A route with OrderBy
// makes its further attempts in the process.
func (b *Broker) Delivered(queue string) []*broker.Message {
	b.t.Helper()
	return b.recorded(shelf{delivered, b.known(queue)})
}

// Retried returns the copies that the router has sent back to queue for another
// attempt. Delay is how long the broker was to hold each.
func (b *Broker) Retried(queue string) []*broker.Message {
	b.t.Helper()
	return b.recorded(shelf{retried, b.known(queue)})
}

// DeadLettered returns the messages of queue that the router has dead-lettered,
// with the cause in [broker.HeaderException], or has rejected into the queue's
// dead-lettering. For those that expired, look at [Broker.Queued].
func (b *Broker) DeadLettered(queue string) []*broker.Message {
	b.t.Helper()
	return b.recorded(shelf{deadLettered, b.known(queue)})
}

// known fails the test on a misspelled queue, whose empty record would pass for a result.
func (b *Broker) known(queue string) string {
	b.t.Helper()
	var declared bool
	b.locked(func() { _, declared = b.queues[queue] })
	if !declared {
		ctx, cancel := b.context()
		defer cancel()
		_, err := b.InspectQueue(ctx, queue)
		b.must(err)
	}
	return queue
}

func (b *Broker) recorded(s shelf) (msgs []*broker.Message) {
	b.locked(func() {
		for _, m := range b.records[s] {
			msgs = append(msgs, clone(m))
		}
	})
	return msgs
}

// record keeps a copy of m and returns it. The caller holds the lock.
func (b *Broker) record(s shelf, m *broker.Message) *broker.Message {
	m = clone(m)
	b.records[s] = append(b.records[s], m)
	return m
}

// shelfFor tells the router's copies from what the service publishes. It returns
// nil for a copy that only takes its delivery's place. The caller holds the lock.
func (b *Broker) shelfFor(m *broker.Message) *shelf {
	queue, isCopy := field.LookupText(m.Headers, broker.HeaderOriginalQueue)
	switch {
	case strings.HasSuffix(m.RoutingKey, queuelock.Postfix):
		return nil
	case isCopy && m.Headers[broker.HeaderFailedAttempts] != nil:
		return &shelf{deadLettered, queue}
	case !isCopy || m.Headers[broker.HeaderAttempt] == nil:
		return &shelf{kind: published}
	case m.Headers[field.HeaderNote] != nil:
		return nil
	}
	return &shelf{retried, queue}
}

func clone(m *broker.Message) *broker.Message {
	out := *m
	out.Headers, out.Body = field.Clone(m.Headers).(map[string]any), slices.Clone(m.Body)
	return &out
}
