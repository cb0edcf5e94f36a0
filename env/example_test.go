package env_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/env"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx := context.Background()
	c, err := env.Load(ctx, topology.Config{Queues: map[string]topology.Queue{"billing": {}}})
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
	r.Handle("billing", warren.JSON(func(_ context.Context, o Order) error {
		fmt.Println("charging", o.ID)
		return nil
	}))
	if err := r.Run(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleLoad() {
	for name, value := range map[string]string{"WARREN_QUEUE_BILLING_CONCURRENCY": "8", "WARREN_RETRY_MAX": "1d"} {
		_ = os.Setenv(name, value)
		defer os.Unsetenv(name)
	}
	c, err := env.Load(context.Background(), topology.Config{Queues: map[string]topology.Queue{"billing": {}}})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(c.Topology.Queues["billing"].Concurrency, c.Middleware.Retry.Max)
	// Output: 8 24h0m0s
}
