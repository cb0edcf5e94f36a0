package warren_test

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/warren/warren"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

// exampleBilling returns a router whose queue "billing" gets every "order.placed".
func exampleBilling(b *memory.Broker) *warren.Router {
	return warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": {}},
		Bindings:  map[string]topology.Binding{"billing": {Exchange: "orders", Queue: "billing", RoutingKey: "order.placed"}},
	}, warren.Logger(slog.New(slog.DiscardHandler)))
}

// Two versions of an event share an address and differ in their Type. A consumer
// handles both until the last publisher of the first is gone.
func ExampleEvent() {
	type PlacedV1 struct{ Euros int }
	type PlacedV2 struct {
		Cents    int
		Currency string
	}
	placedV1 := warren.Event[PlacedV1]{Exchange: "orders", RoutingKey: "order.placed", Type: "order.placed.v1"}
	placedV2 := warren.Event[PlacedV2]{Exchange: "orders", RoutingKey: "order.placed", Type: "order.placed.v2"}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	charge := func(_ context.Context, o PlacedV2) error {
		if fmt.Println("charging", o.Cents, o.Currency); o.Currency == "USD" {
			stop()
		}
		return nil
	}
	var mux warren.Mux
	placedV2.Handle(&mux, charge)
	placedV1.Handle(&mux, func(ctx context.Context, o PlacedV1) error {
		return charge(ctx, PlacedV2{o.Euros * 100, "EUR"})
	})

	b := memory.New()
	defer b.Close()
	r := exampleBilling(b)
	r.Handle("billing", &mux)
	r.Go(func(ctx context.Context) error {
		if err := placedV1.Publish(ctx, b, PlacedV1{3}); err != nil {
			return err
		}
		return placedV2.Publish(ctx, b, PlacedV2{450, "USD"})
	})
	if err := r.Run(ctx); err != nil {
		fmt.Println(err)
	}
	// Output:
	// charging 300 EUR
	// charging 450 USD
}

// A CloudEvent in binary mode has its attributes in headers and its data in the body.
func ExampleMux_Header() {
	type Order struct{ Item string }

	var mux warren.Mux
	mux.Header("cloudEvents_type", "com.shop.order.placed", warren.JSON(func(ctx context.Context, o Order) error {
		fmt.Println(o.Item, "from", warren.MessageFrom(ctx).Headers["cloudEvents_source"])
		return nil
	}))
	for _, kind := range []string{"com.shop.order.placed", "com.shop.order.lost"} {
		fmt.Println(mux.Handle(context.Background(), &warren.Message{
			Headers: map[string]any{"cloudEvents_type": kind, "cloudEvents_source": "/till/4"},
			Body:    []byte(`{"Item":"carrots"}`),
		}))
	}
	// Output:
	// carrots from /till/4
	// <nil>
	// no handler matches type "", cloudEvents_type "com.shop.order.lost" or routing key ""
}
