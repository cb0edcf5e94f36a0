package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
)

// demo is the world around the service.
type demo struct {
	*log.Logger
	ended chan string // the id of each order that is paid or dead-lettered
}

func newDemo(out io.Writer) demo { return demo{log.New(out, "", log.Ltime), make(chan string, 100)} }

// shop places three orders and waits for them. Their numbers differ from run to
// run, because RabbitMQ keeps those of a run that was interrupted.
func (d demo) shop(ctx context.Context, b broker.Broker) error {
	if s := b.Status(); s.InProcess {
		d.Print("using a broker in memory; set AMQP_URL to use RabbitMQ")
	} else {
		d.Printf("using RabbitMQ %s at %s", s.Version, s.Address)
	}
	open, first := map[string]bool{}, 1000+10*rand.N(900)
	for i, card := range []string{"good", "slow", "expired"} {
		o := Order{ID: fmt.Sprint("order-", first+i+1), Card: card}
		if err := broker.PublishJSON(ctx, b, broker.Message{Exchange: "orders", RoutingKey: "order.placed"}, o); err != nil {
			return err
		}
		open[o.ID] = true
	}
	for len(open) > 0 {
		select {
		case id := <-d.ended:
			delete(open, id)
		case <-ctx.Done():
			return fmt.Errorf("%d orders are still open: %w", len(open), ctx.Err())
		}
	}
	return nil
}

// charge is the bank.
func (d demo) charge(ctx context.Context, o Order) (err error) {
	attempt := warren.MessageFrom(ctx).Attempt
	switch {
	case o.Card == "expired":
		err = errDeclined
	case o.Card == "slow" && attempt < 3:
		err = errors.New("the bank timed out")
	default:
		d.Printf("%s  attempt %d    paid", o.ID, attempt)
		d.ended <- o.ID
		return nil
	}
	d.Printf("%s  attempt %d    failed: %v", o.ID, attempt, err)
	return err
}

// deadLetter reads the dead-letter queue, as the person on call would.
func (d demo) deadLetter(ctx context.Context, o Order) error {
	m := warren.MessageFrom(ctx)
	d.Printf("%s  dead letter  in %s, with the cause %q", o.ID, m.Queue, m.Headers[broker.HeaderException])
	d.ended <- o.ID
	return nil
}
