package page

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

type Order struct{ ID string }

func billing(b broker.Broker, charge func(context.Context, Order) error) *warren.Router {
	r := warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": {}},
		Bindings:  map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"}},
	})
	r.Use(middleware.Standard()...)
	r.Handle("billing", warren.JSON(charge))
	return r
}

func TestBankDown(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		b.Start(billing(b, func(context.Context, Order) error { return errors.New("the bank is down") }))
		b.SendJSON("orders", "order.placed", Order{ID: "1"})

		dead := b.DeadLettered("billing")
		if len(dead) != 1 || dead[0].Headers[broker.HeaderException] != "the bank is down" {
			t.Errorf("dead letters: %v", dead)
		}
	})
}

func TestChargesOnce(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		paid, charges := map[string]bool{}, 0
		b.Start(billing(b, func(_ context.Context, o Order) error {
			if !paid[o.ID] {
				paid[o.ID] = true
				charges++
			}
			return nil
		}))
		b.RepeatNextDelivery("billing")
		b.SendJSON("orders", "order.placed", Order{ID: "1"})

		if deliveries := len(b.Delivered("billing")); deliveries != 2 || charges != 1 {
			t.Errorf("%d deliveries made %d charges", deliveries, charges)
		}
	})
}

func TestThirdFailureWaitsFourSeconds(t *testing.T) {
	h := warren.JSON(func(context.Context, Order) error { return errors.New("the bank is down") })
	got := warrentest.Handle(t, h, &warren.Message{Body: []byte(`{"ID": "1"}`), Attempt: 3}, middleware.Standard()...)
	if got.Action != warren.ActionRetry || got.Delay != 4*time.Second {
		t.Errorf("got %v after %v: %v", got.Action, got.Delay, got.Err)
	}
}

func inMemory(ctx context.Context, charge func(context.Context, Order) error) error {
	b := memory.New(broker.Use(middleware.Outgoing()...))
	defer b.Close()
	return billing(b, charge).Run(ctx)
}
