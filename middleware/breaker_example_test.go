package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func ExampleBreaker() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := memory.New()
	defer b.Close()
	config := topology.Config{Queues: map[string]topology.Queue{"billing": {}}}
	if err := errors.Join(topology.Declare(ctx, b, config), b.Publish(ctx, &warren.Message{RoutingKey: "billing"})); err != nil {
		panic(err)
	}

	r := warren.NewRouter(b, config)
	r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 2})...)
	r.Use(middleware.Breaker(middleware.BreakerPolicy{Name: "payments", Failures: 2, Cooldown: 10 * time.Millisecond}))
	calls := 0
	r.HandleFunc("billing", func(_ context.Context, m *warren.Message) error {
		if calls++; calls <= 3 {
			fmt.Println("payments is down; attempt", m.Attempt)
			return errors.New("connection refused")
		}
		fmt.Println("charged; attempt", m.Attempt)
		stop()
		return nil
	})
	fmt.Println(r.Run(ctx))
	// Output:
	// payments is down; attempt 1
	// payments is down; attempt 1
	// payments is down; attempt 1
	// charged; attempt 1
	// <nil>
}
