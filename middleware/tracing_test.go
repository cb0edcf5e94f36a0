package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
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

type quotaError struct{}

func (quotaError) Error() string     { return "over the quota" }
func (quotaError) ErrorType() string { return "quota" }

func TestTelemetryNamesTheServerAndTheKindOfFailure(t *testing.T) {
	spans, metrics := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	telemetry := middleware.Telemetry{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)),
	}
	b := rt.Dial(t, rt.URL(t), broker.Use(middleware.SendTracing(telemetry), middleware.SendCorrelation(), func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			if msgs[0].ID == "cut off" {
				return fmt.Errorf("%w: %w", broker.ErrOutcomeUnknown, context.DeadlineExceeded)
			}
			return next.Publish(ctx, msgs...)
		})
	}))
	queue, full := rt.Name(t), rt.Name(t)
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: {}, full: {Type: topology.Classic, MaxLength: 1}}}, warren.Logger(rt.Logger(t)))
	r.Use(middleware.Tracing(telemetry))
	handled := make(chan struct{})
	r.HandleFunc(queue, func(context.Context, *warren.Message) error {
		defer close(handled)
		return warren.Discard(fmt.Errorf("charging: %w", errors.Join(errDeclined, quotaError{})))
	})
	stop := rt.Run(t, r)
	for _, m := range []*warren.Message{
		{RoutingKey: queue}, {RoutingKey: full}, {RoutingKey: full}, {RoutingKey: "no.such.queue"}, {Exchange: "no.such.exchange"},
		{RoutingKey: queue, TTL: -1}, {ID: "cut off"},
	} {
		_ = b.Publish(t.Context(), m) // telemetry has the errors
	}
	rt.Receive(t, handled)
	rt.Must(t, stop())

	got := map[string]int64{}
	note := func(what string, attrs attribute.Set, n int64) {
		host, _ := attrs.Value("server.address")
		port, _ := attrs.Value("server.port")
		if address := net.JoinHostPort(host.AsString(), strconv.FormatInt(port.AsInt64(), 10)); address != b.Status().Address {
			t.Errorf("%s has the server %s", what, address)
		}
		kind, _ := attrs.Value("error.type")
		outcome, _ := attrs.Value("warren.outcome")
		got[strings.Join(strings.Fields(what+" "+kind.AsString()+" "+outcome.AsString()), " ")] += n
	}
	for _, span := range spans.Ended() {
		note(span.SpanKind().String(), attribute.NewSet(span.Attributes()...), 1)
	}
	var collected metricdata.ResourceMetrics
	rt.Must(t, metrics.Collect(t.Context(), &collected))
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			for _, point := range sum.DataPoints {
				note(strings.Split(m.Name, ".")[2], point.Attributes, point.Value)
			}
		} else if m.Name == "messaging.client.operation.duration" {
			for _, point := range m.Data.(metricdata.Histogram[float64]).DataPoints {
				note("calls", point.Attributes, int64(point.Count))
			}
		}
	}
	want := map[string]int64{
		"producer": 2, "producer refused": 1, "producer unroutable": 2, "producer unknown": 1, "producer invalid": 1,
		"calls": 2, "calls refused": 1, "calls unroutable": 2, "calls unknown": 1, "calls invalid": 1,
		"sent": 2, "sent refused": 1, "sent unroutable": 2, "sent unknown": 1,
		"consumer quota discard": 1, "consumed quota discard": 1,
	}
	if !maps.Equal(got, want) {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
}

// The global provider can be set only once in a process, so this runs in one of its own.
func TestTracingCostsNothingUntilAGlobalProviderIsSet(t *testing.T) {
	if os.Getenv("WARREN_TEST_OWN_PROCESS") == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "WARREN_TEST_OWN_PROCESS=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	h := middleware.Tracing(middleware.Telemetry{})(warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil }))
	m := &warren.Message{Queue: "billing"}
	if n := testing.AllocsPerRun(100, func() { rt.Must(t, h.Handle(t.Context(), m)) }); n != 0 {
		t.Errorf("%v allocations with no provider", n)
	}
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	rt.Must(t, h.Handle(t.Context(), m))
	if n := len(spans.Ended()); n != 1 {
		t.Errorf("%d spans once there is a provider", n)
	}
}
