package broker_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
)

func ExamplePublishError() {
	ctx := context.Background()
	b := memory.New() // or broker.Dial(ctx, url)
	defer b.Close()

	err := b.Publish(ctx,
		&broker.Message{Exchange: "amq.topic", RoutingKey: "order.viewed", AllowUnroutable: true},
		&broker.Message{Exchange: "amq.topic", RoutingKey: "order.placed"},
		&broker.Message{Exchange: "amq.topic", RoutingKey: "order.due", Delay: time.Hour},
	)
	if failed, ok := errors.AsType[*broker.PublishError](err); ok {
		for _, f := range failed.Failures {
			fmt.Println(f.Message.RoutingKey, errors.Is(f.Err, broker.ErrUnroutable), errors.Is(f.Err, broker.ErrInvalid))
		}
	}
	// Output:
	// order.placed true false
	// order.due false true
}
