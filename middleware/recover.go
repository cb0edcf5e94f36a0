package middleware

import (
	"context"
	"runtime/debug"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wrap"
)

// Recover turns a panic into a [*warren.PanicError], which holds the stack, so
// that the middleware around it sees an ordinary error.
func Recover() warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return wrap.Handler(next, func(ctx context.Context, m *warren.Message) (err error) {
			defer func() {
				if v := recover(); v != nil {
					err = &warren.PanicError{Value: v, Stack: debug.Stack()}
				}
			}()
			err = next.Handle(ctx, m)
			warren.OutcomeOf(err) // a nil pointer passed off as an error panics here, and not further out
			return err
		})
	}
}
