// Command orders runs a billing service and sends it three orders: one is paid at
// once, one on its third attempt, and one ends in the dead-letter queue.
//
//	go run ./examples/orders                             # in memory
//	AMQP_URL=amqp://localhost go run ./examples/orders   # on RabbitMQ
//
// The service is in billing.go. The shop and the bank are played by demo.go.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
)

func main() {
	if err := run(context.Background(), os.Getenv("AMQP_URL"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	ctx, stop := context.WithTimeout(ctx, 20*time.Second)
	defer stop()
	b, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer b.Close()

	d := newDemo(out)
	r := billing(b, d.charge, warren.Logger(slog.New(slog.DiscardHandler))) // the demo does the talking
	r.Handle("billing.dlq", warren.JSON(d.deadLetter))

	stopped := make(chan error)
	go func() { stopped <- r.Run(ctx) }() // declares, consumes, and drains when ctx ends
	select {
	case err := <-stopped:
		return errors.Join(errors.New("the service did not start"), err)
	case <-r.Ready():
	}
	err = d.shop(ctx, b)
	stop()
	return errors.Join(err, <-stopped)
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
