package middleware

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wrap"
)

// All of a message's headers must fit one frame of 128 KiB.
const maxCause, maxStack = 2 << 10, 16 << 10

// DeadLetter attaches the cause of a final failure to the error, as the headers
// of the dead letter: broker.HeaderException, HeaderRootCause, HeaderStackTrace
// and HeaderFailedAt. The router adds the origin and the number of attempts.
func DeadLetter() warren.Middleware {
	return onFinal(func(_ context.Context, _ *warren.Message, err error) error {
		trace, root := describe(err)
		return warren.WithHeaders(err, map[string]any{
			broker.HeaderException:  text.Cut(fmt.Sprint(err), maxCause),
			broker.HeaderRootCause:  text.Cut(fmt.Sprint(root), maxCause),
			broker.HeaderStackTrace: text.Cut(trace, maxStack),
			broker.HeaderFailedAt:   time.Now().UTC().Format(field.TimeLayout),
		})
	})
}

// RejectFailures stands in for [DeadLetter] where the broker's own dead-lettering
// should take a final failure. The dead letter then has no cause, and a queue
// without dead-lettering drops the message.
func RejectFailures() warren.Middleware {
	return onFinal(func(_ context.Context, _ *warren.Message, err error) error { return warren.Reject(err) })
}

// onFinal passes an error that will be dead-lettered through f. One that comes of
// a cancelled context will not be: the router gives that message back.
func onFinal(f func(context.Context, *warren.Message, error) error) warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return wrap.Handler(next, func(ctx context.Context, m *warren.Message) error {
			err := next.Handle(ctx, m)
			if err == nil || cutShort(ctx) || warren.OutcomeOf(err).Action != warren.ActionDeadLetter {
				return err
			}
			return f(ctx, m, err)
		})
	}
}

func cutShort(ctx context.Context) bool {
	cause := context.Cause(ctx)
	return errors.Is(cause, warren.ErrDrainTimeout) || errors.Is(cause, warren.ErrDeliveryLost)
}

// describe returns the innermost error, and a trace: each error of the chain on a
// line with its type, then the stack if there was a panic.
func describe(err error) (trace string, root error) {
	var lines []string
	for depth := 0; err != nil && depth < 64; depth++ {
		root, err = err, errors.Unwrap(err)
		// A marker only repeats the error within it.
		if message := fmt.Sprint(root); err == nil || message != fmt.Sprint(err) {
			lines = append(lines, fmt.Sprintf("%T: %s", root, text.Cut(message, maxCause)))
		}
	}
	trace = strings.Join(lines, "\nCaused by: ")
	if p, ok := errors.AsType[*warren.PanicError](root); ok {
		trace += "\n" + string(p.Stack)
	}
	return trace, root
}
