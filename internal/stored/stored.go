// Package stored marks the context of a publish that only stores its messages, as
// the outbox's does. They count as sent when they are published to the broker.
package stored

import "context"

type key struct{}

// Mark returns a context for which [Marked] is true.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Marked reports whether a publish with this context only stores its messages.
func Marked(ctx context.Context) bool { return ctx.Value(key{}) != nil }
