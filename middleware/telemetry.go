package middleware

import (
	"errors"
	"fmt"
	"reflect"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/internal/field"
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
	// OpenTelemetry's stand-ins for providers that are not set, which allocate on every call.
	unsetTracers = ifStandIn(otel.GetTracerProvider())
	unsetMeters  = ifStandIn(otel.GetMeterProvider())

	w3c     = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	seconds = metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
)

func ifStandIn[T any](provider T) (standIn T) {
	if t := reflect.TypeOf(provider); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" {
		return provider
	}
	return standIn
}

func (t Telemetry) tracing() bool {
	return t.TracerProvider != nil || otel.GetTracerProvider() != unsetTracers
}

func (t Telemetry) metering() bool {
	return t.MeterProvider != nil || otel.GetMeterProvider() != unsetMeters
}

func (t Telemetry) tracer() trace.Tracer {
	if t.TracerProvider == nil {
		t.TracerProvider = otel.GetTracerProvider()
	}
	return t.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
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

// errorType names the innermost error's type, of which a program has few.
func errorType(err error) attribute.KeyValue {
	for inner, depth := err, 0; inner != nil && depth < 64; inner, depth = errors.Unwrap(inner), depth+1 {
		err = inner
	}
	return semconv.ErrorTypeKey.String(fmt.Sprintf("%T", err))
}

// carrier lets a propagator read and write message headers.
type carrier map[string]any

func (c carrier) Set(name, value string) { c[name] = value }

func (c carrier) Get(name string) string {
	return field.Text(c[name])
}

func (c carrier) Keys() (names []string) {
	for name := range c {
		names = append(names, name)
	}
	return names
}
