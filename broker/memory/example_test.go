package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := memory.New()
	defer b.Close()

	config := topology.Config{Queues: map[string]topology.Queue{"greetings": {}}}
	if err := topology.Declare(ctx, b, config); err != nil {
		log.Print(err)
	}
	if err := b.Publish(ctx, &warren.Message{RoutingKey: "greetings", Body: []byte("hello")}); err != nil {
		log.Print(err)
	}

	r := warren.NewRouter(b, config)
	r.HandleFunc("greetings", func(_ context.Context, m *warren.Message) error {
		fmt.Println(string(m.Body))
		stop()
		return nil
	})
	if err := r.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: hello
}
