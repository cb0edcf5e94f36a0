package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// Order is the message that the service handles.
type Order struct {
	ID   string `json:"id"`
	Card string `json:"card"`
}

var errDeclined = errors.New("card declined")

// billing is the whole service. It gets a replicated queue, five attempts with
// backoff, and the dead-letter queue "billing.dlq" without asking for them.
func billing(b broker.Broker, charge func(context.Context, Order) error, opts ...warren.Option) *warren.Router {
	r := warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": {}},
		Bindings:  map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"}},
	}, opts...)
	r.Use(middleware.Standard()...)

	r.Handle("billing", warren.JSON(func(ctx context.Context, o Order) error {
		err := charge(ctx, o)
		if errors.Is(err, errDeclined) {
			return warren.Permanent(fmt.Errorf("charging %s: %w", o.ID, err)) // no use trying again
		}
		return err // nil acknowledges, and any other error is retried
	}))
	return r
}
