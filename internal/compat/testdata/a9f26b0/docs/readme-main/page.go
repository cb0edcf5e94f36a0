package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

type Order struct{ ID string }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := broker.Dial(ctx, os.Getenv("AMQP_URL"), broker.Use(middleware.Outgoing()...))
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	r := warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": {}},
		Bindings:  map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"}},
	})
	r.Use(middleware.Standard()...)
	r.Handle("billing", warren.JSON(func(ctx context.Context, o Order) error {
		log.Printf("charging %q", o.ID)
		return nil // an error is retried, then dead-lettered
	}))
	if err := r.Run(ctx); err != nil { // declares, consumes, and drains when ctx ends
		log.Fatal(err)
	}
}
