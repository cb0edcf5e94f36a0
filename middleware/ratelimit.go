package middleware

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren"
)

var errRateLimited = errors.New("waiting for the rate limit")

// RateLimit has each message wait for a token from l. Routes that share l share
// the limit, which may be changed while they run. Waiting costs no attempt, and
// a shutdown or pause gives the waiting messages back at once.
//
// A batch is not split up: it goes as a whole, and the next waits until it is paid for.
func RateLimit(l *rate.Limiter) warren.Middleware {
	check := func(warren.RouteInfo) error {
		if l == nil || !(l.Limit() > 0) || l.Burst() < 1 && l.Limit() != rate.Inf {
			return errors.New("rate limit: it needs a limiter with a positive rate and burst")
		}
		return nil
	}
	return checked(check, func(ctx context.Context, m *warren.Message, next warren.Handler) error {
		tokens := 1
		if inBatch(ctx) {
			tokens = 0 // waits only for the debt of earlier batches
		}
		if !awaitTokens(ctx, l, tokens) {
			return warren.Requeue(errRateLimited)
		}
		if tokens == 0 {
			defer l.Reserve()
		}
		return next.Handle(ctx, m)
	})
}

func awaitTokens(ctx context.Context, l *rate.Limiter, n int) bool {
	// A limit that was lowered to nothing holds messages until it is raised.
	for l.Limit() <= 0 {
		if !hold(ctx, time.Second) {
			return false
		}
	}
	turn := l.ReserveN(time.Now(), n)
	if delay := turn.Delay(); !turn.OK() || delay > 0 && !hold(ctx, delay) {
		turn.Cancel()
		return false
	}
	return true
}

// hold waits for d, and reports whether the message is still wanted then.
func hold(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-warren.Stopping(ctx):
	case <-ctx.Done():
	}
	return false
}
