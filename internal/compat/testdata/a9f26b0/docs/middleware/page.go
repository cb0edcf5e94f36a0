package page

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func connect(ctx context.Context, c topology.Config) (*warren.Router, error) {
	config := middleware.Config{
		Retry:      middleware.RetryPolicy{MaxAttempts: 3},
		Info:       map[string]string{"service": "billing"},
		Exceptions: []middleware.ExceptionHandler{middleware.LogException(nil), page},
	}
	fromEnv, err := middleware.FromEnv(ctx)
	if err != nil {
		return nil, err
	}
	b, err := broker.Dial(ctx, os.Getenv("AMQP_URL"), broker.Use(middleware.Outgoing(config, fromEnv)...))
	if err != nil {
		return nil, err
	}
	r := warren.NewRouter(b, c)
	r.Use(middleware.Standard(config, fromEnv)...)
	return r, nil
}

// page is told of each final failure. Its own error or panic is logged and changes nothing.
func page(ctx context.Context, m *warren.Message, cause error) error {
	_, err := fmt.Printf("%q failed for good: %q\n", m.ID, cause)
	return err
}

func setUpLogging() {
	slog.SetDefault(slog.New(middleware.LogHandler(slog.NewJSONHandler(os.Stderr, nil))))
}

type tenantKey struct{}

func Tenant(next warren.Handler) warren.Handler {
	return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
		tenant, ok := m.Headers["tenant"].(string)
		if !ok {
			return warren.Permanent(errors.New("no tenant header"))
		}
		err := next.Handle(context.WithValue(ctx, tenantKey{}, tenant), m)
		return warren.WithHeaders(err, map[string]any{"failed-in": os.Getenv("REGION")})
	})
}

func AppID(id string) broker.PublishMiddleware {
	return func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			copies := make([]*broker.Message, len(msgs))
			for i, m := range msgs {
				copies[i] = new(*m)
				copies[i].AppID = id
			}
			return next.Publish(ctx, copies...)
		})
	}
}
