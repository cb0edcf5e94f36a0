package warren_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func Example() {
	type Order struct{ Item string }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	b := memory.New(broker.Use(middleware.Outgoing()...)) // or broker.Dial(ctx, url, ...)
	defer b.Close()

	r := warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": {}},
		Bindings:  map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"}},
	})
	r.Use(middleware.Standard()...)
	r.Handle("billing", warren.JSON(func(ctx context.Context, o Order) error {
		fmt.Println(warren.MessageFrom(ctx).RoutingKey, o.Item)
		stop()
		return nil
	}))
	r.Go(func(ctx context.Context) error {
		return broker.PublishJSON(ctx, b, broker.Message{Exchange: "orders", RoutingKey: "order.placed"}, Order{"carrots"})
	})
	if err := r.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: order.placed carrots
}
