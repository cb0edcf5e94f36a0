package middleware

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wrap"
)

const (
	attemptKey = attribute.Key("warren.attempt")
	outcomeKey = attribute.Key("warren.outcome")
)

// Tracing records a "process" span and metrics for each delivery, following
// OpenTelemetry's messaging conventions. The span continues the sender's trace,
// and so do the message's retries and its dead letter.
func Tracing(t Telemetry) warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		meter := t.meter()
		return &tracing{
			next: next, tracer: t.tracer(),
			process: &operation{name: "process", kind: semconv.MessagingOperationTypeProcess, success: []attribute.KeyValue{outcome(nil)}},
			consumed: instrument(meter.Int64Counter("messaging.client.consumed.messages",
				metric.WithUnit("{message}"), metric.WithDescription("Deliveries handled, by outcome."))),
			duration: instrument(meter.Float64Histogram("messaging.process.duration",
				metric.WithUnit("s"), metric.WithDescription("Time spent handling a delivery."), seconds)),
			age: instrument(meter.Float64Histogram("warren.message.age",
				metric.WithUnit("s"), metric.WithDescription("Time from publishing to the first attempt, from a timestamp in whole seconds."),
				metric.WithExplicitBucketBoundaries(1, 2, 5, 10, 30, 60, 300, 900, 3600, 21600, 86400))),
		}
	}
}

type tracing struct {
	next          warren.Handler
	tracer        *tracer
	process       *operation
	consumed      metric.Int64Counter
	duration, age metric.Float64Histogram
}

func (t *tracing) CheckRoute(route warren.RouteInfo) error { return wrap.Check(t.next, route) }

func (t *tracing) Handle(ctx context.Context, m *warren.Message) error {
	if !t.consumed.Enabled(ctx) && !t.duration.Enabled(ctx) && !t.age.Enabled(ctx) {
		return t.trace(ctx, m, nil)
	}
	l, start := t.labels(ctx, m), time.Now()
	if !m.Timestamp.IsZero() && m.Attempt <= 1 {
		t.age.Record(ctx, max(start.Sub(m.Timestamp), 0).Seconds(), l.age...)
	}
	err := t.trace(ctx, m, l)
	count, duration := l.count, l.duration
	if err != nil {
		count, duration = l.with(outcome(err), errorType(err))
	}
	t.consumed.Add(ctx, 1, count...)
	t.duration.Record(ctx, time.Since(start).Seconds(), duration...)
	return err
}

func (t *tracing) labels(ctx context.Context, m *warren.Message) *labels {
	from := target{destination: m.Queue}
	if route, _ := warren.RouteFrom(ctx); route.Broker != nil {
		from.server = route.Broker.Status().Address
	}
	return t.process.labels(from)
}

// trace calls the next handler in a span. It finds m's labels if l is nil.
func (t *tracing) trace(ctx context.Context, m *warren.Message, l *labels) error {
	if !t.tracer.enabled() {
		if _, traced := m.Headers["traceparent"]; traced { // so that the trace passes through this service
			ctx = t.tracer.propagator().Extract(ctx, carrier(m.Headers))
		}
		return t.next.Handle(ctx, m)
	}
	if l == nil {
		l = t.labels(ctx, m)
	}
	if trace.SpanContextFromContext(ctx).IsValid() { // a span in the context of Run is not this message's parent
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	ctx = t.tracer.propagator().Extract(ctx, carrier(m.Headers))

	// The span starts with the outcome of a success, as adding to a span copies
	// all its attributes. A failure replaces it.
	ctx, span := t.tracer.startProcess(ctx, l, m)
	defer span.End()

	err := t.next.Handle(ctx, m)
	if err == nil {
		return nil
	}
	span.SetAttributes(outcome(err))
	recordFailure(span, err)
	headers := carrier{}
	t.tracer.propagator().Inject(ctx, headers)
	return warren.WithHeaders(err, headers)
}

func outcome(err error) attribute.KeyValue {
	return outcomeKey.String(warren.OutcomeOf(err).Action.String())
}
