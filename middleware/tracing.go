package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wrap"
	"github.com/warren/warren/topology"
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
			Telemetry: t, next: next, spans: t.tracer(),
			propagator: sync.OnceValue(t.propagator),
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
	Telemetry
	next          warren.Handler
	spans         trace.Tracer
	propagator    func() propagation.TextMapPropagator
	consumed      metric.Int64Counter
	duration, age metric.Float64Histogram
	labels        sync.Map // queue name to the attributes of a success
}

func (t *tracing) CheckRoute(route warren.RouteInfo) error { return wrap.Check(t.next, route) }

func (t *tracing) Handle(ctx context.Context, m *warren.Message) error {
	if !t.metering() {
		return t.trace(ctx, m)
	}
	queue, start := m.Queue, time.Now()
	labels, known := t.labels.Load(queue)
	if !known {
		labels, _ = t.labels.LoadOrStore(queue, processLabels(queue, nil))
	}
	set := labels.(metric.MeasurementOption)
	if !m.Timestamp.IsZero() && m.Attempt <= 1 {
		t.age.Record(ctx, max(start.Sub(m.Timestamp), 0).Seconds(), metric.WithAttributes(semconv.MessagingDestinationName(queue)))
	}
	err := t.trace(ctx, m)
	if err != nil {
		set = processLabels(queue, err)
	}
	t.consumed.Add(ctx, 1, set)
	t.duration.Record(ctx, time.Since(start).Seconds(), set)
	return err
}

// processLabels names only the queue: routing keys are unbounded.
func processLabels(queue string, err error) metric.MeasurementOption {
	attrs := append(operation("process", semconv.MessagingOperationTypeProcess),
		semconv.MessagingDestinationName(queue), outcomeKey.String(warren.OutcomeOf(err).Action.String()))
	if err != nil {
		attrs = append(attrs, errorType(err))
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

func (t *tracing) trace(ctx context.Context, m *warren.Message) error {
	if !t.tracing() {
		if _, traced := m.Headers["traceparent"]; traced { // so that the trace passes through this service
			ctx = t.propagator().Extract(ctx, carrier(m.Headers))
		}
		return t.next.Handle(ctx, m)
	}
	// A span in the context of Run is not this message's parent.
	ctx = t.propagator().Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), carrier(m.Headers))
	attrs := append(operation("process", semconv.MessagingOperationTypeProcess), attemptKey.Int(m.Attempt))
	ctx, span := t.spans.Start(ctx, "process "+m.Queue, trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithLinks(trace.LinkFromContext(ctx)), trace.WithAttributes(describeMessage(attrs, m, m.Queue, m.Queue)...))
	defer span.End()

	err := t.next.Handle(ctx, m)
	span.SetAttributes(outcomeKey.String(warren.OutcomeOf(err).Action.String()))
	if err == nil {
		return nil
	}
	recordFailure(span, err)
	headers := carrier{}
	t.propagator().Inject(ctx, headers)
	return warren.WithHeaders(err, headers)
}

// SendTracing records a "publish" span and metrics for each message, and puts the
// trace context in its headers. A message that already has one there stays in that
// trace if it is a retry, dead letter or replay, or if the context has no span.
func SendTracing(t Telemetry) broker.PublishMiddleware {
	return func(next broker.Publisher) broker.Publisher {
		meter := t.meter()
		return &sendTracing{
			Telemetry: t, next: next, spans: t.tracer(),
			propagator: sync.OnceValue(t.propagator),
			sent: instrument(meter.Int64Counter("messaging.client.sent.messages",
				metric.WithUnit("{message}"), metric.WithDescription("Messages published."))),
			duration: instrument(meter.Float64Histogram("messaging.client.operation.duration",
				metric.WithUnit("s"), metric.WithDescription("Time from publishing to the last confirm."), seconds)),
		}
	}
}

type sendTracing struct {
	Telemetry
	next       broker.Publisher
	spans      trace.Tracer
	propagator func() propagation.TextMapPropagator
	sent       metric.Int64Counter
	duration   metric.Float64Histogram
}

func (t *sendTracing) Publish(ctx context.Context, msgs ...*broker.Message) error {
	if !t.metering() {
		return t.trace(ctx, msgs)
	}
	start := time.Now()
	err := t.trace(ctx, msgs)
	errs := broker.Errors(err, len(msgs))
	for i := 0; i < len(msgs); {
		run, exchange := 1, exchangeOf(msgs[i])
		for errs[i] == nil && i+run < len(msgs) && errs[i+run] == nil && exchangeOf(msgs[i+run]) == exchange {
			run++
		}
		attrs := append(operation("publish", semconv.MessagingOperationTypeSend), semconv.MessagingDestinationName(exchange))
		if errs[i] != nil {
			attrs = append(attrs, errorType(errs[i]))
		}
		set := metric.WithAttributeSet(attribute.NewSet(attrs...))
		t.sent.Add(ctx, int64(run), set)
		if i == 0 {
			t.duration.Record(ctx, time.Since(start).Seconds(), set)
		}
		i += run
	}
	return err
}

func (t *sendTracing) trace(ctx context.Context, msgs []*broker.Message) error {
	inSpan := trace.SpanContextFromContext(ctx).IsValid()
	if !inSpan && !t.tracing() {
		return t.next.Publish(ctx, msgs...)
	}
	spans := make([]trace.Span, len(msgs))
	err := t.next.Publish(ctx, edited(msgs, func(i int, m *broker.Message) {
		parent := ctx
		if !inSpan || isCopy(m) {
			parent = t.propagator().Extract(ctx, carrier(m.Headers))
		}
		attrs := describeMessage(operation("publish", semconv.MessagingOperationTypeSend), m, exchangeOf(m), "")
		parent, spans[i] = t.spans.Start(parent, "publish "+exchangeOf(m), trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attrs...))
		t.propagator().Inject(parent, carrier(m.Headers))
	})...)
	for i, err := range broker.Errors(err, len(msgs)) {
		if spans[i] == nil {
			continue
		}
		if err != nil {
			recordFailure(spans[i], err)
		}
		spans[i].End()
	}
	return err
}

func exchangeOf(m *broker.Message) string {
	if m == nil {
		return ""
	}
	return cmp.Or(m.Exchange, topology.DefaultExchangeName)
}

func operation(name string, kind attribute.KeyValue) []attribute.KeyValue {
	return append(make([]attribute.KeyValue, 0, 10), semconv.MessagingSystemNameRabbitMQ, semconv.MessagingOperationName(name), kind)
}

// describeMessage adds m's attributes. The template names the span.
func describeMessage(attrs []attribute.KeyValue, m *broker.Message, template, queue string) []attribute.KeyValue {
	if queue == m.RoutingKey {
		queue = ""
	}
	destination := strings.Join(slices.DeleteFunc([]string{m.Exchange, m.RoutingKey, queue}, func(s string) bool { return s == "" }), ":")
	for _, a := range [...]attribute.KeyValue{
		semconv.MessagingDestinationName(cmp.Or(destination, topology.DefaultExchangeName)),
		semconv.MessagingDestinationTemplate(template),
		semconv.RabbitMQDestinationRoutingKey(m.RoutingKey),
		semconv.MessagingMessageID(m.ID),
		semconv.MessagingMessageConversationID(correlationOf(m)),
	} {
		if a.Value.AsString() != "" {
			attrs = append(attrs, a)
		}
	}
	return attrs
}

func recordFailure(span trace.Span, err error) {
	message := text.Cut(fmt.Sprint(err), maxCause)
	span.SetAttributes(errorType(err))
	span.SetStatus(codes.Error, message)
	event := []attribute.KeyValue{semconv.ExceptionType(errorType(err).Value.AsString()), semconv.ExceptionMessage(message)}
	if p, ok := errors.AsType[*warren.PanicError](err); ok {
		event = append(event, semconv.ExceptionStacktrace(text.Cut(string(p.Stack), maxStack)))
	}
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(event...))
}
