// Command shop is three services that take an order from the till to the door:
// orders, payments and the warehouse. README.md is the guide to it.
//
//	go run ./examples/shop                           # places five orders and shows what became of them
//	go run ./examples/shop -listen 127.0.0.1:8080    # serves until it is stopped
//
// It needs nothing installed. With AMQP_URL it runs on RabbitMQ.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/env"
	"github.com/warren/warren/middleware"
)

const httpDrainTimeout = 10 * time.Second

func main() {
	address := flag.String("listen", "", "serve HTTP at this `address`, in place of the demonstration")
	service := flag.String("service", "all", "with -listen, run only this `service`: orders, payments or warehouse")
	database := flag.String("database", "shop.db", "with -listen, the SQLite `file` of the orders")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var listener net.Listener
	var err error
	if *address == "" {
		err = demonstrate(ctx, os.Stdout)
	} else if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", *address); err == nil {
		err = serve(ctx, listener, *service, *database)
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// serve runs one service, or all, until ctx ends.
func serve(ctx context.Context, listener net.Listener, service, database string) error {
	defer listener.Close()
	if !slices.Contains([]string{"all", "orders", "payments", "warehouse"}, service) {
		return fmt.Errorf("there is no service %q", service)
	}
	runs := func(name string) bool { return service == name || service == "all" }
	config, err := env.Load(ctx, layout)
	if err != nil {
		return err
	}
	b, err := connect(ctx, config)
	if err != nil {
		return err
	}
	defer b.Close()

	r, mux := config.NewRouter(b), http.NewServeMux()
	mux.Handle("GET /health", r.HealthHandler())
	mux.Handle("GET /health/live", r.HealthHandler())
	if runs("orders") {
		s, err := openOrders(ctx, b, database)
		if err != nil {
			return err
		}
		defer s.close()
		s.mount(r)
		s.mountFront(mux)
	}
	if runs("payments") {
		payments{newPretendGateway(), b}.mount(r)
	}
	if runs("warehouse") {
		warehouse{pretendCarrier{}, b}.mount(r)
	}

	// HTTP is not one of the router's tasks, because those wait for the broker.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.Run(ctx) })
	group.Go(func() error { return serveHTTP(ctx, listener, mux) })
	return group.Wait()
}

type connection interface {
	broker.Broker
	io.Closer
}

func connect(ctx context.Context, config *env.Config) (connection, error) {
	if config.URL == "" && len(config.Broker.Addresses) == 0 {
		return memory.New(broker.Use(middleware.Outgoing(config.Middleware)...)), nil
	}
	return config.Dial(ctx, broker.ConnectInBackground())
}

// serveHTTP returns once ctx has ended and the last request is answered.
func serveHTTP(ctx context.Context, listener net.Listener, h http.Handler) error {
	server := &http.Server{Handler: h, ReadTimeout: 10 * time.Second}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), httpDrainTimeout)
	defer cancel()
	err := server.Shutdown(ctx)
	if stopErr := <-stopped; !errors.Is(stopErr, http.ErrServerClosed) {
		err = errors.Join(err, stopErr)
	}
	return errors.Join(err, server.Close())
}
