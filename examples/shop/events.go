package main

import (
	"encoding/json"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// This file is all that the three services share.

// Order is the body of every event.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Item     string `json:"item"`
	Card     string `json:"card,omitempty"` // a token of the payment gateway
	Cents    int    `json:"cents,omitempty"`
}

// Validate is called on every order that a handler is about to be given.
func (o Order) Validate() error {
	if o.ID == "" || o.Customer == "" || o.Item == "" {
		return errors.New("an order needs an id, a customer and an item")
	}
	return nil
}

func event(name string) warren.Event[Order] {
	return warren.Event[Order]{Exchange: "shop", RoutingKey: name, Type: name + ".v1"}
}

var (
	// The order service publishes these.
	orderPlaced       = event("order.placed")
	orderTimedOut     = event("order.timed-out")
	paymentRequested  = event("payment.requested")
	refundRequested   = event("refund.requested")
	shipmentRequested = event("shipment.requested")

	// The payment service publishes these.
	paymentSucceeded = event("payment.succeeded")
	paymentFailed    = event("payment.failed")
	refundSucceeded  = event("refund.succeeded")

	// The warehouse publishes these.
	shipmentSucceeded = event("shipment.succeeded")
	shipmentFailed    = event("shipment.failed")
)

// The warehouse answers an Item that is sent to prices with its Price.
type (
	Item struct {
		Name string `json:"name"`
	}
	Price struct {
		Cents int `json:"cents"`
	}
)

var prices = broker.Message{Exchange: "shop", RoutingKey: "price"}

// layout is declared whole by every service, so they may start in any order.
var layout = topology.Config{
	Exchanges: map[string]topology.Exchange{"shop": {}},
	Queues: map[string]topology.Queue{
		"pricing":  {Name: "shop.pricing"},
		"progress": {Name: "shop.progress"},
		"payments": {Name: "shop.payments"},
		"prices":   {Name: "shop.prices"},
		"shipping": {Name: "shop.shipping"},
	},
	Bindings: map[string]topology.Binding{
		"placed":    {Exchange: "shop", Queue: "pricing", RoutingKey: "order.placed"},
		"timeouts":  {Exchange: "shop", Queue: "progress", RoutingKey: "order.timed-out"},
		"successes": {Exchange: "shop", Queue: "progress", RoutingKey: "*.succeeded"},
		"failures":  {Exchange: "shop", Queue: "progress", RoutingKey: "*.failed"},
		"payments":  {Exchange: "shop", Queue: "payments", RoutingKey: "payment.requested"},
		"refunds":   {Exchange: "shop", Queue: "payments", RoutingKey: "refund.requested"},
		"prices":    {Exchange: "shop", Queue: "prices", RoutingKey: "price"},
		"shipments": {Exchange: "shop", Queue: "shipping", RoutingKey: "shipment.requested"},
	},
}

// customerOf is the ordering key of the outbox and of every route that an order
// passes. So one customer's orders ship as they were placed, and no customer waits
// for another.
func customerOf(m *broker.Message) string {
	var o Order
	_ = json.Unmarshal(m.Body, &o) // the handler reports a body that does not decode
	return o.Customer
}
