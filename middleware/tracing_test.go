package middleware_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestOneTraceRunsFromPublishToTheDeadLetter(t *testing.T) {
	for _, foreign := range []bool{false, true} {
		t.Run(fmt.Sprint("foreign=", foreign), func(t *testing.T) {
			spans, metrics, queue := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader(), rt.Name(t)
			config := middleware.Config{
				Retry: middleware.RetryPolicy{MaxAttempts: 2, Initial: time.Millisecond}, Info: map[string]string{"service": "billing"},
				Telemetry: middleware.Telemetry{
					TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
					MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)),
				},
			}
			b := rt.Dial(t, rt.URL(t), broker.Use(middleware.Outgoing(config)...))
			r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: {}}}, warren.Logger(rt.Logger(t)))
			r.Use(middleware.Standard(config)...)
			correlations := map[string]bool{}
			r.HandleFunc(queue, func(ctx context.Context, _ *warren.Message) error {
				correlations[middleware.CorrelationID(ctx)] = true
				return errDeclined
			})
			stop := rt.Run(t, r)
			want, sender := []string{"publish amq.default", "process " + queue, "publish amq.default", "process " + queue, "publish warren.dlx"}, b
			if foreign {
				want, sender = want[1:], rt.Dial(t, rt.URL(t))
			}
			rt.Must(t, sender.Publish(t.Context(), &warren.Message{RoutingKey: queue}))
			dead := rt.Take(t, b, queue+".dlq", 1)[0]
			rt.Must(t, stop())

			started := spans.Started()
			if len(started) != len(want) {
				t.Fatalf("%d spans, want %v", len(started), want)
			}
			for i, span := range started {
				if span.Name() != want[i] || i > 0 && span.Parent().SpanID() != started[i-1].SpanContext().SpanID() ||
					!strings.Contains(dead.Headers["traceparent"].(string), span.SpanContext().TraceID().String()) {
					t.Errorf("span %d is %s, child of %v", i, span.Name(), span.Parent().SpanID())
				}
			}
			if len(correlations) != 1 || !correlations[dead.CorrelationID] || dead.Headers["info"].(map[string]any)["service"] != "billing" {
				t.Errorf("correlation ids %v, dead letter %+v", correlations, dead)
			}

			var collected metricdata.ResourceMetrics
			rt.Must(t, metrics.Collect(t.Context(), &collected))
			counts := map[string]int64{}
			for _, m := range collected.ScopeMetrics[0].Metrics {
				if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
					for _, point := range sum.DataPoints {
						outcome, _ := point.Attributes.Value("warren.outcome")
						counts[m.Name+" "+outcome.AsString()] += point.Value
					}
				}
			}
			if got := fmt.Sprint(counts); got != fmt.Sprintf("map[messaging.client.consumed.messages dead-letter:1 messaging.client.consumed.messages retry:1 messaging.client.sent.messages :%d]", len(want)-2) {
				t.Error(got)
			}
		})
	}
}
