package middleware

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/wrap"
)

// headerInfo is the Spring starter's.
const headerInfo = "info"

type infoKey struct{}

// SendInfo puts values, and the time as "execution-time", in the "info" header
// table of every message. A retry or dead-letter copy keeps its sender's values
// and gains only those it lacks. With no values it does nothing.
func SendInfo(values map[string]string) broker.PublishMiddleware {
	own := map[string]any{}
	for name, value := range values {
		own[name] = value
	}
	return func(next broker.Publisher) broker.Publisher {
		if len(own) == 0 {
			return next
		}
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			info := maps.Clone(own)
			info["execution-time"] = time.Now().Format(field.TimeLayout)
			return next.Publish(ctx, edited(msgs, func(_ int, m *broker.Message) {
				table := info
				// A delivery that is passed on has a new sender.
				if earlier, ok := m.Headers[headerInfo].(map[string]any); ok && m.Queue == "" {
					table = maps.Clone(info)
					maps.Copy(table, earlier)
				}
				m.Headers[headerInfo] = table
			})...)
		})
	}
}

// Info puts the sender's info headers in the context, for [InfoFrom] and [LogHandler].
func Info() warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return wrap.Handler(next, func(ctx context.Context, m *warren.Message) error {
			if info, ok := m.Headers[headerInfo].(map[string]any); ok {
				ctx = context.WithValue(ctx, infoKey{}, info)
			}
			return next.Handle(ctx, m)
		})
	}
}

// InfoFrom returns the info headers of the message being handled, or nil.
func InfoFrom(ctx context.Context) map[string]string {
	table, _ := ctx.Value(infoKey{}).(map[string]any)
	if len(table) == 0 {
		return nil
	}
	info := make(map[string]string, len(table))
	for name, value := range table {
		info[name] = fmt.Sprint(value)
	}
	return info
}
