package main

import (
	"context"
	"errors"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/warrentest"
)

func TestBilling(t *testing.T) {
	for name, c := range map[string]struct {
		bank     error
		attempts int
		cause    string // of the dead letter
	}{
		"paid":          {nil, 1, ""},
		"card declined": {errDeclined, 1, "charging order-1: card declined"},
		"bank down":     {errors.New("the bank timed out"), 5, "the bank timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			// For RabbitMQ, put its URL in place of warrentest.Memory.
			warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
				b.Start(billing(b, func(context.Context, Order) error { return c.bank }))
				b.SendJSON("orders", "order.placed", Order{ID: "order-1"})

				attempts, cause := len(b.Delivered("billing")), ""
				for _, m := range b.DeadLettered("billing") {
					cause += m.Headers[broker.HeaderException].(string)
				}
				if attempts != c.attempts || cause != c.cause {
					t.Errorf("got %d attempts and the cause %q, want %d and %q", attempts, cause, c.attempts, c.cause)
				}
			})
		})
	}
}
