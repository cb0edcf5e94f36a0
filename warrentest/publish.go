package warrentest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// Publish implements [broker.Publisher]. It is for the service: it does not wait,
// and what it sends is listed by [Broker.Published].
func (b *Broker) Publish(ctx context.Context, msgs ...*broker.Message) error {
	return b.publisher.Publish(ctx, msgs...)
}

// FailNextPublish makes the next message that the service publishes fail with
// err, such as [broker.ErrRefused]. Each call fails one more. With
// [broker.ErrOutcomeUnknown] the message arrives all the same, which is the case
// that makes duplicates. The router's retries and dead letters are not affected.
func (b *Broker) FailNextPublish(err error) {
	b.locked(func() { b.failures = append(b.failures, err) })
}

// outgoing is a message on its way out.
type outgoing struct {
	message *broker.Message
	shelf   *shelf    // where it is recorded, if anywhere
	due     time.Time // if it is delayed
	failure error     // what the publisher is told, whatever the broker says
	sent    bool
}

func (b *Broker) publish(ctx context.Context, msgs ...*broker.Message) error {
	out := make([]outgoing, len(msgs))
	var sent []*broker.Message
	b.update(func() {
		b.publishing++
		for i, m := range msgs {
			if out[i] = b.depart(m, ctx.Value(fromTest{}) == nil); out[i].sent {
				sent = append(sent, out[i].message)
			}
		}
	})
	errs := broker.Errors(b.connection.Publish(ctx, sent...), len(sent))

	var failures []broker.Failure
	b.update(func() {
		b.publishing--
		for i, o := range out {
			if o.sent {
				b.land(&o, errs[0])
				errs = errs[1:]
			}
			if o.failure != nil {
				failures = append(failures, broker.Failure{Index: i, Message: msgs[i], Err: o.failure})
			}
		}
	})
	if failures != nil {
		return &broker.PublishError{Failures: failures}
	}
	return nil
}

// depart notes a message before it is sent, since it may be delivered before it
// is confirmed. The caller holds the lock.
func (b *Broker) depart(original *broker.Message, byService bool) outgoing {
	m, err := b.config.Prepare(original) // so that its id is known
	if err != nil {
		return outgoing{failure: err}
	}
	o := outgoing{message: &m, sent: true}
	if byService {
		o.shelf = b.shelfFor(&m)
	}
	if o.shelf != nil && o.shelf.kind == published && len(b.failures) > 0 {
		o.failure, b.failures = b.failures[0], b.failures[1:]
		o.sent = o.failure == nil || errors.Is(o.failure, broker.ErrOutcomeUnknown)
	}
	if o.sent && m.Delay > 0 {
		o.due = time.Now().Add(m.Delay)
		b.delayed[expected(&m)] = append(b.delayed[expected(&m)], o.due)
	}
	return o
}

// land notes the broker's answer. The caller holds the lock.
func (b *Broker) land(o *outgoing, err error) {
	switch {
	case err != nil:
		o.failure = err
		if o.message.Delay > 0 {
			b.forgetDelayed(expected(o.message), o.due.Equal)
		}
	case o.shelf != nil:
		b.record(*o.shelf, o.message)
	}
}

// identity tells a delivery from others, its own retries included.
type identity struct {
	queue, id string
	attempt   int
}

// expected returns the delivery that m becomes if it is addressed to a queue.
func expected(m *broker.Message) identity {
	attempt, isCopy := field.Int(m.Headers[broker.HeaderAttempt])
	if !isCopy || m.Headers[broker.HeaderOriginalQueue] != m.RoutingKey {
		attempt = 1
	}
	return identity{m.RoutingKey, m.ID, int(attempt)}
}

// forgetDelayed stops expecting one delayed message. The caller holds the lock.
func (b *Broker) forgetDelayed(id identity, which func(due time.Time) bool) {
	if i := slices.IndexFunc(b.delayed[id], which); i >= 0 {
		b.delayed[id] = slices.Delete(b.delayed[id], i, i+1)
	}
	if len(b.delayed[id]) == 0 {
		delete(b.delayed, id)
	}
}
