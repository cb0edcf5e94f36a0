package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/request"
	"github.com/warren/warren/internal/text"
)

const (
	maxErrorText = 2 << 10

	// A reply whose confirm was lost is sent again, since a caller drops repeats.
	maxSends = 3
)

// response is what one attempt at a request owes its caller.
type response struct {
	request.Pending
	publisher broker.Publisher

	// These are copied from the request, which the handler is free to change.
	queue, replyTo, correlationID string
	transient                     bool

	span trace.SpanContext // the handler's, which has ended when the reply is sent

	reply   broker.Message // the handler's result, if failure is nil
	failure error
}

func newResponse(ctx context.Context, p broker.Publisher, m *warren.Message) *response {
	r := &response{
		publisher: p, queue: m.Queue, replyTo: m.ReplyTo, transient: m.Transient,
		correlationID: cmp.Or(m.CorrelationID, m.ID), // as a Spring listener does
		span:          trace.SpanContextFromContext(ctx),
	}
	r.Pending = request.Pending{Deadline: deadlineOf(m), Answer: r.answer}
	return r
}

func (r *response) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.Deadline.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, r.Deadline)
}

// classify marks the errors whose outcome differs from that of an ordinary handler.
func (r *response) classify(err error) error {
	if err == nil {
		return nil
	}
	o := warren.OutcomeOf(err)
	unmarked := o.Action == warren.ActionDeadLetter && !o.Permanent
	_, panicked := errors.AsType[*warren.PanicError](err)
	_, refused := errors.AsType[*Error](err)
	switch {
	case panicked:
		return warren.Permanent(err)
	case o.Action == warren.ActionThrottle:
		return err // the route must be held even if this caller has left
	case r.Misses(0):
		return abandon(err)
	case refused && unmarked && r.replyTo != "":
		return warren.Discard(err)
	case o.Action == warren.ActionRetry && r.Misses(o.Delay):
		return warren.Permanent(err)
	}
	return err
}

// abandon drops a request that has failed, and whose caller has given up.
func abandon(err error) error {
	if err == nil || errors.Is(err, ErrAbandoned) && warren.OutcomeOf(err).Action == warren.ActionDiscard {
		return err
	}
	return warren.Discard(fmt.Errorf("%w: %w", ErrAbandoned, err))
}

// answer tells the caller how the chain ended, unless the request will run again.
func (r *response) answer(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return err // the router gives the request back
	}
	if err != nil && warren.OutcomeOf(err).Action == warren.ActionRetry {
		err = r.classify(err) // middleware may have asked for a retry that is too late
	}
	switch o := warren.OutcomeOf(err); {
	case o.Action == warren.ActionRetry, o.Action == warren.ActionRequeue, o.Action == warren.ActionThrottle:
		return err
	case r.Misses(0):
		r.countAbandoned(ctx)
		return abandon(err)
	case r.replyTo == "":
		return err
	case err != nil:
		return r.sendFailure(ctx, err)
	case r.failure != nil: // middleware has swallowed it, and there is still no result
		_ = r.sendFailure(ctx, r.failure)
		return nil
	}
	err = r.send(ctx, &r.reply)
	switch {
	case err == nil:
		return nil
	case r.Misses(0):
		r.countAbandoned(ctx)
		return nil
	}
	// The work is done, so it is not retried.
	return r.sendFailure(ctx, warren.Permanent(fmt.Errorf("the request was handled, but its reply was not sent: %w", broker.Errors(err, 1)[0])))
}

// sendFailure tells the caller of a final failure, and returns what is to become
// of the request.
func (r *response) sendFailure(ctx context.Context, failure error) error {
	message := text.Cut(failure.Error(), maxErrorText)
	reply := broker.Message{Headers: map[string]any{HeaderError: message}}
	// The body is for a caller that does not look at headers.
	err := jsonFormat.encode(&reply, map[string]string{"error": message}, false)
	if err == nil {
		err = r.send(ctx, &reply)
	}
	if err != nil {
		failure = fmt.Errorf("%w (the caller was not told: %v)", failure, err) //nolint:errorlint // only the failure picks the outcome
	}
	if route, ok := warren.RouteFrom(ctx); ok && route.Queue.DeadLetter == nil {
		return warren.Discard(failure) // or it would stay, and run again after its caller was told that it failed
	}
	return failure
}

func (r *response) send(ctx context.Context, reply *broker.Message) (err error) {
	reply.Exchange, reply.RoutingKey, reply.CorrelationID = "", r.replyTo, r.correlationID
	reply.ReplyTo, reply.Delay, reply.Transient = "", 0, r.transient
	reply.AllowUnroutable = true // the caller may have left
	if r.span.IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, r.span)
	}
	ctx, cancel := r.withDeadline(ctx)
	defer cancel()
	for range maxSends {
		if err = r.publisher.Publish(ctx, reply); !errors.Is(err, broker.ErrOutcomeUnknown) {
			break
		}
	}
	return err
}

func (r *response) countAbandoned(ctx context.Context) {
	counter, err := otel.Meter("github.com/warren/warren/rpc").Int64Counter("warren.rpc.abandoned",
		metric.WithUnit("{request}"), metric.WithDescription("Requests that were not answered because their caller had given up."))
	if err != nil {
		otel.Handle(err)
	}
	counter.Add(ctx, 1, metric.WithAttributes(semconv.MessagingDestinationName(r.queue)))
}
