package middleware

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/stored"
	"github.com/warren/warren/topology"
)

// SendTracing records a "publish" span and metrics for each message, and puts the
// trace context in its headers. A message that already has one there stays in that
// trace if it is a retry, dead letter or replay, or if the context has no span.
func SendTracing(t Telemetry) broker.PublishMiddleware {
	return func(next broker.Publisher) broker.Publisher {
		meter := t.meter()
		return &sendTracing{
			next: next, tracer: t.tracer(),
			publish: &operation{name: "publish", kind: semconv.MessagingOperationTypeSend},
			sent: instrument(meter.Int64Counter("messaging.client.sent.messages",
				metric.WithUnit("{message}"), metric.WithDescription("Messages sent to the broker."))),
			duration: instrument(meter.Float64Histogram("messaging.client.operation.duration",
				metric.WithUnit("s"), metric.WithDescription("Time from publishing to the last confirm."), seconds)),
		}
	}
}

type sendTracing struct {
	next     broker.Publisher
	tracer   *tracer
	publish  *operation
	sent     metric.Int64Counter
	duration metric.Float64Histogram
}

func (t *sendTracing) Publish(ctx context.Context, msgs ...*broker.Message) error {
	if len(msgs) == 0 || !t.sent.Enabled(ctx) && !t.duration.Enabled(ctx) || stored.Marked(ctx) {
		return t.trace(ctx, msgs)
	}
	start := time.Now()
	err := t.trace(ctx, msgs)
	took, server, errs := time.Since(start), t.server(), broker.Errors(err, len(msgs))

	// The call is described by its first failure, or else by its first message.
	described := max(slices.IndexFunc(errs, func(err error) bool { return err != nil }), 0)
	for i := 0; i < len(msgs); {
		// Neighbours that succeeded on one exchange are counted together.
		run, exchange := 1, exchangeOf(msgs[i])
		for errs[i] == nil && i+run < len(msgs) && errs[i+run] == nil && exchangeOf(msgs[i+run]) == exchange {
			run++
		}
		l := t.publish.labels(target{exchange, server})
		count, duration := l.count, l.duration
		if errs[i] != nil {
			count, duration = l.with(errorType(errs[i]))
		}
		if wasSent(errs[i]) {
			t.sent.Add(ctx, int64(run), count...)
		}
		if i == described {
			t.duration.Record(ctx, took.Seconds(), duration...)
		}
		i += run
	}
	return err
}

// wasSent reports whether a message with this error left for the broker.
func wasSent(err error) bool {
	return err == nil || errors.Is(err, broker.ErrUnroutable) || errors.Is(err, broker.ErrRefused) ||
		errors.Is(err, broker.ErrOutcomeUnknown) || errors.Is(err, topology.ErrAccessRefused)
}

// server returns the host and port of the broker, if the next publisher tells.
func (t *sendTracing) server() string {
	if b, ok := t.next.(interface{ Status() broker.Status }); ok {
		return b.Status().Address
	}
	return ""
}

func (t *sendTracing) trace(ctx context.Context, msgs []*broker.Message) error {
	inSpan := trace.SpanContextFromContext(ctx).IsValid()
	if !inSpan && !t.tracer.enabled() {
		return t.next.Publish(ctx, msgs...)
	}
	spans, server := make([]trace.Span, len(msgs)), t.server()
	err := t.next.Publish(ctx, edited(msgs, func(i int, m *broker.Message) {
		parent, l := ctx, t.publish.labels(target{exchangeOf(m), server})
		if !inSpan || isCopy(m) {
			parent = t.tracer.propagator().Extract(ctx, carrier(m.Headers))
		}
		parent, spans[i] = t.tracer.startPublish(parent, l, m)
		t.tracer.propagator().Inject(parent, carrier(m.Headers))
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
