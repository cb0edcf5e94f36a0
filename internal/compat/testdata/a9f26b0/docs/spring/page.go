package page

import (
	"context"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/spring"
)

type Order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

type Invoice struct {
	OrderID string `json:"orderId"`
}

func serve(ctx context.Context, charge func(context.Context, Order) (Invoice, error)) error {
	c, err := spring.Load("application.yml")
	if err != nil {
		return err
	}
	b, err := c.Dial(ctx)
	if err != nil {
		return err
	}
	defer b.Close()

	r := c.NewRouter(b)
	r.Handle("new-orders", warren.JSON(func(ctx context.Context, o Order) error {
		invoice, err := charge(ctx, o)
		if err != nil {
			return err // three attempts, then billing.orders.DLQ
		}
		m, err := spring.JSONMessage("shop.orders", "order.charged", "com.acme.Invoice", invoice)
		if err != nil {
			return err
		}
		m.AllowUnroutable = true // as in Spring, an event may have no subscriber
		return b.Publish(ctx, m)
	}))
	return r.Run(ctx)
}

func waitInBroker(c *spring.Config, queueID string) {
	q := c.Topology.Queues[queueID]
	q.Delays = new(true)
	c.Topology.Queues[queueID] = q
	c.Middleware.Retry.InPlace = false
}

func dialPacking(ctx context.Context, url string) (*broker.Conn, error) {
	return broker.Dial(ctx, url,
		broker.Use(spring.Pack(spring.Packing{})), // first: Outgoing makes each message different
		broker.Use(middleware.Outgoing()...))
}

func handlePacks(r *warren.Router, h warren.Handler) {
	r.Handle("clicks", h, warren.Unpack(spring.Split))
}
