package broker

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
)

// PublishEach publishes msgs through p and returns an error for each of them,
// which is nil if the broker has it. Use it where the answer decides what is
// deleted or acknowledged: it is right even if p is a wrapper that splits,
// merges, filters or reorders its calls.
func PublishEach(ctx context.Context, p Publisher, msgs ...*Message) []error {
	return Errors((&checkedPublisher{inner: p}).Publish(ctx, msgs...), len(msgs))
}

// checkedPublisher makes the errors of a publisher true of the call that they
// answer. Middleware returns the error of some call that it made itself, whose
// messages may be other ones, or in another order. So each checkedPublisher
// reports its outcomes, through the context, to the one around it, and that one
// looks among them for evidence of what became of its own messages.
type checkedPublisher struct {
	inner  Publisher
	next   *checkedPublisher // the publisher that inner wraps, if that is known
	status func() Status
}

// Status lets middleware describe the broker that it publishes to.
func (p *checkedPublisher) Status() Status {
	if p.status == nil {
		return Status{}
	}
	return p.status()
}

// Middleware returns the publishers of the layers, outermost first.
func (p *checkedPublisher) Middleware() (layers []Publisher) {
	for ; p.next != nil; p = p.next {
		layers = append(layers, p.inner)
	}
	return layers
}

// outcome is what became of one message in one call. It keeps the fields that
// identify the message, because the caller may change them after the call.
type outcome struct {
	publisher *checkedPublisher
	message   *Message
	address   address
	id        string
	body      []byte
	err       error
}

type address struct{ exchange, routingKey string }

// outcomeLog gathers the outcomes of the calls that a wrapper makes to serve one call.
type outcomeLog struct {
	mu       sync.Mutex
	closed   bool // the wrapper has returned, though it may have kept the context
	outcomes []outcome
}

type outcomeLogKey struct{}

func (l *outcomeLog) add(outcomes []outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
	case l.outcomes == nil:
		l.outcomes = slices.Clip(outcomes)
	default:
		l.outcomes = append(l.outcomes, outcomes...)
	}
}

func (l *outcomeLog) close() []outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return l.outcomes
}

func (p *checkedPublisher) Publish(ctx context.Context, msgs ...*Message) error {
	outer, _ := ctx.Value(outcomeLogKey{}).(*outcomeLog)
	if len(msgs) <= 1 && outer == nil { // any error is about the one message
		if err := p.inner.Publish(ctx, msgs...); err != nil {
			return p.explain(err, msgs, nil)
		}
		return nil
	}
	// The slice is cloned because a wrapper may sort or filter it in place.
	log := &outcomeLog{}
	err := p.inner.Publish(context.WithValue(ctx, outcomeLogKey{}, log), slices.Clone(msgs)...)
	if evidence := log.close(); err != nil {
		err = p.explain(err, msgs, evidence)
	}
	if outer != nil {
		outer.add(p.outcomes(msgs, Errors(err, len(msgs))))
	}
	return err
}

func (p *checkedPublisher) outcomes(msgs []*Message, errs []error) []outcome {
	outcomes := make([]outcome, len(msgs))
	for i, m := range msgs {
		outcomes[i] = outcome{publisher: p, message: m, err: errs[i]}
		if o := &outcomes[i]; m != nil {
			o.address, o.id, o.body = address{m.Exchange, m.RoutingKey}, m.ID, m.Body
		}
	}
	return outcomes
}

// explain turns what the inner publisher returned into an error about msgs.
func (p *checkedPublisher) explain(err error, msgs []*Message, evidence []outcome) error {
	partial, ok := errors.AsType[*PublishError](err)
	if !ok || len(msgs) == 0 {
		return err // it counts against every message
	}
	explained := &PublishError{cause: err}
	errs := Errors(err, len(msgs))
	if len(msgs) > 1 {
		errs = p.weigh(err, partial, msgs, evidence)
	}
	for i, err := range errs {
		if err != nil {
			explained.Failures = append(explained.Failures, Failure{i, msgs[i], err})
		}
	}
	explained.outcomes = p.outcomes(msgs, errs)
	return explained
}

// weigh returns an error for each of msgs, and at least one that is not nil.
func (p *checkedPublisher) weigh(err error, partial *PublishError, msgs []*Message, evidence []outcome) []error {
	if evidence == nil { // the wrapper did not pass its context on, or there is no wrapper
		evidence = partial.outcomes
	}
	// That a mirror or an audit log has a message says nothing of the broker.
	source := p.next
	if source == nil && partial.outcomes != nil {
		source = partial.outcomes[0].publisher
	}
	evidence = slices.DeleteFunc(slices.Clone(evidence), func(o outcome) bool { return source != nil && o.publisher != source })
	errs, allTraced := trace(msgs, evidence, unconfirmed(err))

	if partial.outcomes == nil && wrappedPublishError(err) != nil && partial.isAbout(msgs) {
		// The publisher wrote this error itself. Only it can know the fate of
		// messages that it has merged, or has not passed on to a checked publisher.
		_, passedOn := errors.AsType[*PublishError](partial.Failures[0].Err)
		if !allTraced || len(evidence) == 0 && p.next == nil && !passedOn {
			clear(errs)
		}
		for _, f := range partial.Failures {
			errs[f.Index] = f.Err
		}
	}
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return slices.Repeat([]error{unconfirmed(err)}, len(msgs)) // what failed may have been a part of any of them
	}
	return errs
}

// likeness is one way to tell that a message which was passed on is, or is a
// copy of, one of the caller's. A message sent to another address is not a copy.
type likeness struct {
	message  *Message
	address  address
	id       string
	bodyHash uint64
}

// trace finds for each outcome the message that it is about, and returns the
// error of each message. One with no outcome gets the error missing.
func trace(msgs []*Message, outcomes []outcome, missing error) (errs []error, allTraced bool) {
	seed := maphash.MakeSeed()
	candidates := map[likeness][]int{}
	for i, m := range msgs {
		keys := []likeness{{message: m}}
		if m != nil {
			to := address{m.Exchange, m.RoutingKey}
			keys = append(keys, likeness{nil, to, m.ID, maphash.Bytes(seed, m.Body)})
			if m.ID != "" {
				keys = append(keys, likeness{nil, to, m.ID, 0})
			}
		}
		for _, key := range keys {
			candidates[key] = append(candidates[key], i)
		}
	}
	traced := make([]bool, len(msgs))
	find := func(o outcome) (int, bool) {
		// The very message, a copy of it, or a copy that was given an id.
		hash := maphash.Bytes(seed, o.body)
		for _, key := range [...]likeness{{message: o.message}, {nil, o.address, o.id, hash}, {nil, o.address, "", hash}} {
			if alike := candidates[key]; len(alike) > 0 {
				for len(alike) > 1 && traced[alike[0]] { // messages that are alike are taken in order
					alike = alike[1:]
				}
				candidates[key] = alike
				return alike[0], true
			}
		}
		// A copy with another body, such as a compressed one, is known by a unique id.
		if alike := candidates[likeness{nil, o.address, o.id, 0}]; o.id != "" && len(alike) == 1 {
			return alike[0], true
		}
		return 0, false
	}

	errs, allTraced = slices.Repeat([]error{missing}, len(msgs)), true
	for _, o := range outcomes {
		switch i, found := find(o); {
		case !found:
			allTraced = false
		case !traced[i]:
			errs[i], traced[i] = o.err, true
		case (errs[i] == nil) != (o.err == nil):
			errs[i] = fmt.Errorf("%w, as it was sent more than once: %w", ErrOutcomeUnknown, errors.Join(errs[i], o.err))
		}
	}
	return errs, allTraced
}
