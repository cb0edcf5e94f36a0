package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/rpc"
)

var catalogue = map[string]Price{"carrots": {120}, "leeks": {210}, "piano": {450_000}}

// carrier delivers parcels. Like the gateway, it ignores a repeat of an order.
type carrier interface {
	Ship(ctx context.Context, o Order) error
}

var errTooHeavy = errors.New("the parcel is too heavy")

// warehouse is the service that quotes prices and ships orders.
type warehouse struct {
	carrier carrier
	events  broker.Publisher
}

func (s warehouse) mount(r *warren.Router) {
	r.Handle("prices", rpc.Handler(r.Broker(), quote), warren.Concurrency(16))

	var mux warren.Mux
	shipmentRequested.Handle(&mux, s.ship)
	r.Handle("shipping", &mux, warren.OrderBy(customerOf), warren.Concurrency(8))
}

func quote(_ context.Context, item Item) (Price, error) {
	price, sold := catalogue[item.Name]
	if !sold {
		return Price{}, &rpc.Error{Message: fmt.Sprintf("we do not sell %q", item.Name)}
	}
	return price, nil
}

func (s warehouse) ship(ctx context.Context, o Order) error {
	err := s.carrier.Ship(ctx, o)
	switch {
	case errors.Is(err, errTooHeavy):
		return shipmentFailed.Publish(ctx, s.events, o)
	case err != nil:
		return err // the customer's later orders wait while this one is retried
	}
	return shipmentSucceeded.Publish(ctx, s.events, o)
}
