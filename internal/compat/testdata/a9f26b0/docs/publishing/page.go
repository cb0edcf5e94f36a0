package page

import (
	"context"
	"time"

	"github.com/warren/warren/broker"
)

func announce(ctx context.Context, b broker.Publisher, id string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return broker.PublishJSON(ctx, b, broker.Message{Exchange: "orders", RoutingKey: "order.placed"}, map[string]string{"id": id})
}

func remind(ctx context.Context, b broker.Publisher) error {
	return b.Publish(ctx, &broker.Message{RoutingKey: "reminders", Delay: 72 * time.Hour})
}
