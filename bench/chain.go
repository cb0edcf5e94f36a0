package main

import (
	"context"
	"slices"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/middleware"
)

// chain times the standard middleware around a handler that does nothing. With
// the SDK every span is sampled and recorded, and none is exported.
func chain(sdk bool) sample {
	var config middleware.Config
	if sdk {
		config.Telemetry = middleware.Telemetry{
			TracerProvider: sdktrace.NewTracerProvider(),
			MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())),
		}
	}
	var h warren.Handler = warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil })
	for _, mw := range slices.Backward(middleware.Standard(config)) {
		h = mw(h)
	}
	m := &warren.Message{
		Exchange: "orders", RoutingKey: "order.new", Queue: "billing", Attempt: 1, ID: "1", CorrelationID: "2", Timestamp: time.Now(),
		Headers: map[string]any{"correlation-id": "2", "info": map[string]any{"service": "shop"}},
	}
	n, start := workload{messages: 500_000}.count(), read()
	for range n {
		rig.Check(h.Handle(context.Background(), m))
	}
	return start.until(read(), n)
}
