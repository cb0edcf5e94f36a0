package warrentest

import (
	"context"
	"errors"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/ladder"
)

// Publish implements [broker.Publisher]. It is for the service: it does not wait,
// and what it sends is listed by [Broker.Published].
func (b *Broker) Publish(ctx context.Context, msgs ...*broker.Message) error {
	if len(msgs) > 0 && msgs[0] != nil && msgs[0].Exchange == ladder.Due { // unclaimed messages, which other tests have left
		return b.connection.Publish(ctx, msgs...)
	}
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
	sent    *broker.Message // nil if it is not
	shelf   *shelf          // where it is recorded, if anywhere
	failure error           // what the publisher is told, even if the broker takes it
}

func (b *Broker) publish(ctx context.Context, msgs ...*broker.Message) error {
	out := make([]outgoing, len(msgs))
	var sent []*broker.Message
	b.update(func() {
		b.publishing++
		for i, m := range msgs {
			if out[i] = b.depart(m, ctx.Value(fromTest{}) == nil); out[i].sent != nil {
				sent = append(sent, out[i].sent)
			}
		}
	})
	errs := broker.Errors(b.connection.Publish(ctx, sent...), len(sent))

	var failures []broker.Failure
	b.update(func() {
		b.publishing--
		for i, o := range out {
			if o.sent != nil {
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
	m, err := brokerkit.Prepare(original, b.config.MaxBodySize) // so that its id is known
	if err != nil {
		return outgoing{failure: err}
	}
	o := outgoing{message: &m, sent: &m}
	if byService {
		o.shelf = b.shelfFor(&m)
	}
	if o.shelf != nil && o.shelf.kind == published && len(b.failures) > 0 {
		o.failure, b.failures = b.failures[0], b.failures[1:]
	}
	switch {
	case o.failure != nil && !errors.Is(o.failure, broker.ErrOutcomeUnknown):
		o.sent = nil
	case m.Delay > 0:
		o.sent = b.delayed.expect(m)
	}
	return o
}

// land notes the broker's answer. The caller holds the lock.
func (b *Broker) land(o *outgoing, err error) {
	switch {
	case err != nil:
		o.failure = err
		if o.message.Delay > 0 {
			b.delayed.collect(o.sent.RoutingKey, o.sent)
		}
	case o.shelf != nil:
		b.record(*o.shelf, o.message)
	}
}
