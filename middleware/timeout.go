package middleware

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
)

// Timeout cancels the handler's context after d. It waits for the handler to
// return, so no work goes on unseen, and one that succeeds late has succeeded.
// Added after [Standard] it limits each attempt, and a timeout is retried like
// any error. Add it after [Breaker] and [RateLimit], so that their waits do not count.
func Timeout(d time.Duration) warren.Middleware {
	expired := fmt.Errorf("timed out after %v: %w", d, context.DeadlineExceeded)
	check := func(warren.RouteInfo) error {
		if d <= 0 {
			return fmt.Errorf("timeout: %v is not positive", d)
		}
		return nil
	}
	return checked(check, func(ctx context.Context, m *warren.Message, next warren.Handler) error {
		ctx, cancel := context.WithTimeoutCause(ctx, d, expired)
		defer cancel()
		err := next.Handle(ctx, m)
		if err != nil && errors.Is(context.Cause(ctx), expired) && !errors.Is(err, expired) {
			return fmt.Errorf("timed out after %v: %w", d, err)
		}
		return err
	})
}
