package middleware

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/topology"
)

// Telemetry says where traces and metrics go. A nil field means OpenTelemetry's
// global one, and costs almost nothing while that is not set.
type Telemetry struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator falls back to W3C trace context and baggage if the global one is not set.
	Propagator propagation.TextMapPropagator
}

const scope = "github.com/warren/warren"

var (
	initialTracerProvider = otel.GetTracerProvider()

	w3c     = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	seconds = metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
)

// tracer starts spans, and knows when that is not worth doing.
type tracer struct {
	trace.Tracer
	propagator func() propagation.TextMapPropagator

	global bool        // it comes from the global provider
	noop   atomic.Bool // it has answered Start with no new span
}

func (t Telemetry) tracer() *tracer {
	provider := t.TracerProvider
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	return &tracer{
		Tracer:     provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: sync.OnceValue(t.propagator), global: t.TracerProvider == nil,
	}
}

// enabled is false while the program has set no global provider. OpenTelemetry
// has no way to ask that, so the tracer learns it from its first span.
func (t *tracer) enabled() bool {
	return !t.noop.Load() || otel.GetTracerProvider() != initialTracerProvider
}

// spanBuffer is room to describe a span in. Starting the span copies what is in it.
type spanBuffer struct {
	attrs []attribute.KeyValue
	opts  []trace.SpanStartOption
}

var (
	spanBuffers  = sync.Pool{New: func() any { return new(spanBuffer) }}
	producerSpan = trace.WithSpanKind(trace.SpanKindProducer)
	consumerSpan = trace.WithSpanKind(trace.SpanKindConsumer)
)

func (t *tracer) startPublish(ctx context.Context, l *labels, m *warren.Message) (context.Context, trace.Span) {
	b := spanBuffers.Get().(*spanBuffer)
	defer spanBuffers.Put(b)
	b.attrs = l.describe(b.attrs[:0], m, "")
	b.opts = append(b.opts[:0], producerSpan, trace.WithAttributes(b.attrs...))
	return t.start(ctx, l.spanName, b.opts)
}

// startProcess starts a span that is the child of the one in ctx, and links to it.
func (t *tracer) startProcess(ctx context.Context, l *labels, m *warren.Message) (context.Context, trace.Span) {
	b := spanBuffers.Get().(*spanBuffer)
	defer spanBuffers.Put(b)
	b.attrs = append(l.describe(b.attrs[:0], m, m.Queue), attemptKey.Int(m.Attempt))
	b.opts = append(b.opts[:0], consumerSpan, trace.WithAttributes(b.attrs...))
	if sender := trace.SpanContextFromContext(ctx); sender.IsValid() {
		b.opts = append(b.opts, trace.WithLinks(trace.Link{SpanContext: sender}))
	}
	return t.start(ctx, l.spanName, b.opts)
}

func (t *tracer) start(ctx context.Context, name string, opts []trace.SpanStartOption) (context.Context, trace.Span) {
	child, span := t.Start(ctx, name, opts...)
	if t.global && !span.IsRecording() && span.SpanContext().SpanID() == trace.SpanContextFromContext(ctx).SpanID() {
		t.noop.Store(true)
	}
	return child, span
}

func (t Telemetry) meter() metric.Meter {
	if t.MeterProvider == nil {
		t.MeterProvider = otel.GetMeterProvider()
	}
	return t.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}

func (t Telemetry) propagator() propagation.TextMapPropagator {
	if t.Propagator != nil {
		return t.Propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return w3c
}

// instrument reports a failure to make one the way OpenTelemetry does; the
// instrument is usable all the same.
func instrument[T any](i T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return i
}

// errorType names the kind of err, of which a program has few. That is what its
// ErrorType method says, as the errors of package broker do, or else the type of
// the innermost error.
func errorType(err error) attribute.KeyValue {
	type typedError interface {
		error
		ErrorType() string
	}
	if typed, ok := errors.AsType[typedError](err); ok && typed.ErrorType() != "" {
		return semconv.ErrorTypeKey.String(typed.ErrorType())
	}
	switch {
	case errors.Is(err, topology.ErrAccessRefused):
		return semconv.ErrorTypeKey.String("access_refused")
	case errors.Is(err, context.Canceled):
		return semconv.ErrorTypeKey.String("canceled")
	}
	for inner, depth := err, 0; inner != nil && depth < 64; inner, depth = firstCause(inner), depth+1 {
		err = inner
	}
	return semconv.ErrorTypeKey.String(fmt.Sprintf("%T", err))
}

func firstCause(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		if causes := joined.Unwrap(); len(causes) > 0 {
			return causes[0]
		}
	}
	return errors.Unwrap(err)
}

func recordFailure(span trace.Span, err error) {
	if !span.IsRecording() {
		return
	}
	kind, message := errorType(err), text.Cut(fmt.Sprint(err), maxCause)
	span.SetAttributes(kind)
	span.SetStatus(codes.Error, message)
	event := []attribute.KeyValue{semconv.ExceptionType(kind.Value.AsString()), semconv.ExceptionMessage(message)}
	if p, ok := errors.AsType[*warren.PanicError](err); ok {
		event = append(event, semconv.ExceptionStacktrace(text.Cut(string(p.Stack), maxStack)))
	}
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(event...))
}

// carrier lets a propagator read and write message headers.
type carrier map[string]any

func (c carrier) Set(name, value string) { c[name] = value }

func (c carrier) Get(name string) string { return field.Text(c[name]) }

func (c carrier) Keys() (names []string) {
	for name := range c {
		names = append(names, name)
	}
	return names
}
