// Monitoring is a service that serves Prometheus metrics beside its health.
//
//	go run ./examples/monitoring
//	curl 127.0.0.1:9464/metrics
//	curl 127.0.0.1:9464/health
//
// It sends itself a job every second, and every tenth is dead-lettered. It uses
// the broker at $AMQP_URL or, if that is not set, one in memory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve /metrics and /health")
	flag.Parse()
	if err := start(*address); err != nil {
		log.Fatal(err)
	}
}

func start(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	return run(ctx, listener, os.Getenv("AMQP_URL"), "monitoring.jobs", time.Second)
}

func run(ctx context.Context, listener net.Listener, url, queue string, every time.Duration) error {
	// Warren reports to the global meter provider, so this is all the wiring.
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return err
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))

	b, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer b.Close()

	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: {}}})
	r.Use(middleware.Standard()...)
	r.Use(middleware.Breaker(middleware.BreakerPolicy{Name: "database"}))
	r.Handle(queue, warren.JSON(func(_ context.Context, job int) error {
		if job%10 == 0 {
			return warren.Permanent(fmt.Errorf("job %d is malformed", job))
		}
		return nil
	}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /health", r.HealthHandler())
	mux.Handle("GET /health/live", r.HealthHandler())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}

	ctx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	var serveErr error
	tasks.Go(func() {
		defer stop()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			serveErr = err
		}
	})
	tasks.Go(func() { sendJobs(ctx, b, r.Ready(), queue, every) })

	err = errors.Join(r.Run(ctx), server.Close()) // the probes are answered until it has drained
	stop()
	tasks.Wait()
	return errors.Join(err, serveErr)
}

type connection interface {
	broker.Broker
	io.Closer
}

func connect(ctx context.Context, url string) (connection, error) {
	outgoing := broker.Use(middleware.Outgoing()...)
	if url == "" {
		return memory.New(outgoing), nil
	}
	return broker.Dial(ctx, url, outgoing)
}

func sendJobs(ctx context.Context, p broker.Publisher, ready <-chan struct{}, queue string, every time.Duration) {
	select {
	case <-ready:
	case <-ctx.Done():
	}
	for job := 1; ; job++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
		}
		if err := p.Publish(ctx, &broker.Message{RoutingKey: queue, Body: []byte(strconv.Itoa(job))}); err != nil && ctx.Err() == nil {
			slog.Error("sending a job", "error", err)
		}
	}
}
