package spring_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx := context.Background()
	c, err := spring.Load("application.yml")
	if err != nil {
		log.Fatal(err)
	}
	b, err := c.Dial(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	type Order struct{ ID string }
	r := c.NewRouter(b)
	r.Handle("new-orders", warren.JSON(func(_ context.Context, o Order) error {
		fmt.Println("charging", o.ID)
		return nil
	}))
	if err := r.Run(ctx); err != nil {
		log.Print(err)
	}
}

func ExamplePack() {
	ctx := context.Background()
	b := memory.New(broker.Use(spring.Pack(spring.Packing{})), broker.Use(middleware.Outgoing()...))
	defer b.Close()
	if err := topology.Declare(ctx, b, topology.Config{Queues: map[string]topology.Queue{"clicks": {}}}); err != nil {
		log.Print(err)
	}

	clicks := make([]*broker.Message, 250)
	for i := range clicks {
		clicks[i] = &broker.Message{RoutingKey: "clicks", Body: fmt.Append(nil, i)}
	}
	if err := b.Publish(ctx, clicks...); err != nil {
		log.Print(err)
	}
	state, err := b.InspectQueue(ctx, "clicks")
	fmt.Println(state.Messages, err)
	// Output: 3 <nil>
}
