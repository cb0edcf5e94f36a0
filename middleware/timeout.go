package middleware

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/consume"
)

// Timeout cancels the handler's context after d. It waits for the handler to
// return, so no work goes on unseen, and one that succeeds late has succeeded.
// Added after [Standard] it limits each attempt, and a timeout is retried like
// any error. Add it after [Breaker] and [RateLimit], so that their waits do not count.
func Timeout(d time.Duration) warren.Middleware {
	check := func(warren.RouteInfo) error {
		if d <= 0 {
			return fmt.Errorf("timeout: %v is not positive", d)
		}
		return nil
	}
	return checked(check, func(ctx context.Context, m *warren.Message, next warren.Handler) error {
		deadline := time.Now().Add(d)
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		err := consume.WatchDeadline(ctx, func() error { return next.Handle(ctx, m) }) // for a handler that is wrapped by hand
		if err != nil && !time.Now().Before(deadline) {
			return fmt.Errorf("timed out after %v: %w", d, err)
		}
		return err
	})
}
