package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/tally"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox/internal/database"
)

// OnFailure returns an exception handler, for [middleware.Standard], that calls f
// in a transaction of its own when a message is about to be dead-lettered. There
// f can publish an event such as "payment failed", and write through [Outbox.Tx].
//
// The transaction commits once for each message that has an id, however often
// that is delivered or replayed. Until it has, the message is not dead-lettered:
// an error requeues it. The exceptions are errors that trying again cannot mend,
// which are [warren.Permanent], [broker.ErrInvalid] and a panic. They are logged.
//
// On a queue with no dead-lettering, f is not called.
func (o *Outbox) OnFailure(f middleware.ExceptionHandler) middleware.ExceptionHandler {
	return func(ctx context.Context, m *warren.Message, cause error) error {
		if route, routed := warren.RouteFrom(ctx); routed && route.Queue.DeadLetter == nil {
			return nil
		}
		r, position := o.inbox.recordOf(ctx, m), tally.Next(ctx)
		err := o.store.inTx(ctx, o.config.Isolation, func(tx database.Tx) error {
			if fresh, err := o.inbox.addFailure(ctx, tx, r, position, cause); !fresh {
				return err
			}
			return f(database.WithTx(ctx, o.store.db, tx), m, cause)
		})
		switch {
		case err == nil:
			o.inbox.tidy(ctx, r)
			return nil
		case warren.OutcomeOf(err).Permanent || errors.Is(err, broker.ErrInvalid):
			return err
		}
		return warren.Requeue(fmt.Errorf("recording the failure in the outbox: %w", err))
	}
}
