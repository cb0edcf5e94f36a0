// Package tally numbers the calls that share a context. The exception handlers of
// one failure share one, so that those of the outbox can each keep their own record.
package tally

import (
	"context"
	"sync/atomic"
)

type key struct{}

// Start returns a context in which [Next] counts from 0.
func Start(ctx context.Context) context.Context {
	return context.WithValue(ctx, key{}, new(atomic.Int64))
}

// Next returns how often it has been called since [Start], and 0 without that.
func Next(ctx context.Context) int {
	if count, ok := ctx.Value(key{}).(*atomic.Int64); ok {
		return int(count.Add(1)) - 1
	}
	return 0
}
