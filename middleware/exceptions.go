package middleware

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/tally"
	"github.com/warren/warren/internal/text"
)

// ExceptionHandler is told of a message's final failure. Its own error is logged
// and changes nothing, unless it is [warren.Requeue]: then the message is requeued
// and not dead-lettered yet. It is also an option of [Standard].
type ExceptionHandler func(ctx context.Context, m *warren.Message, cause error) error

// Exceptions calls each handler in turn when a message has failed for the last
// time, before it is dead-lettered. One that fails or panics stops neither the
// rest nor the dead-lettering, unless it asks to requeue.
func Exceptions(handlers ...ExceptionHandler) warren.Middleware {
	if len(handlers) == 0 {
		return func(next warren.Handler) warren.Handler { return next }
	}
	return onFinal(func(ctx context.Context, m *warren.Message, cause error) error {
		ctx = tally.Start(ctx)
		for i, h := range handlers {
			call := warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error { return h(ctx, m, cause) })
			if err := Recover()(call).Handle(ctx, m); err != nil {
				logError(ctx, nil, fmt.Sprintf("warren: exception handler %d failed", i+1), m, err)
				if warren.OutcomeOf(err).Action == warren.ActionRequeue {
					return err
				}
			}
		}
		return cause
	})
}

// LogException returns an exception handler that logs the failure with its
// trace, the correlation id and the sender's info. A nil logger is the router's.
func LogException(log *slog.Logger) ExceptionHandler {
	return func(ctx context.Context, m *warren.Message, cause error) error {
		trace, _ := describe(cause)
		logError(ctx, log, "warren: message failed", m, cause, slog.String("trace", text.Cut(trace, maxStack)))
		return nil
	}
}

// logError uses the router's logger if log is nil.
func logError(ctx context.Context, log *slog.Logger, what string, m *warren.Message, err error, more ...slog.Attr) {
	attrs := append(logAttrs(ctx, m), slog.String("error", text.Cut(fmt.Sprint(err), maxCause)))
	if route, routed := warren.RouteFrom(ctx); log == nil && routed {
		log, attrs = route.Logger, withoutKey(attrs, "queue") // that logger adds it
	}
	cmp.Or(log, slog.Default()).LogAttrs(ctx, slog.LevelError, what, append(attrs, more...)...)
}
