package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"golang.org/x/time/rate"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wrap"
	"github.com/warren/warren/outbox/internal/database"
)

// Deduplicate returns middleware that runs the handler in a transaction, which
// [Outbox.Tx] returns and [Outbox.Publish] writes to. The same transaction
// records the message, and commits only if the handler returns nil. A message
// that is on record is acknowledged without running the handler, and a copy that
// arrives while the first is being handled waits for its result.
//
// Two messages are the same if their id, exchange, routing key and type are; see
// also [Config.KindOf]. A message with no id is always handled. Records belong to the
// queue's id as well as its name, so they hold across a release that changes either.
//
// While the database is out of reach, messages are requeued with no attempt
// counted. Add it after [middleware.Standard], so that each attempt has a
// transaction of its own. It does not work on a route that takes batches.
func (o *Outbox) Deduplicate() warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		duplicates, err := o.meter().Int64Counter("warren.inbox.duplicates",
			metric.WithUnit("{message}"), metric.WithDescription("Deliveries that had been handled before."))
		if err != nil {
			otel.Handle(err)
		}
		return &deduplicator{Outbox: o, next: next, duplicates: duplicates, warning: rate.Sometimes{Interval: 10 * time.Second}}
	}
}

type deduplicator struct {
	*Outbox
	next       warren.Handler
	duplicates metric.Int64Counter
	warning    rate.Sometimes

	schemaChecked atomic.Bool
}

// recordedKey marks a context whose message is on record in a database.
type recordedKey struct{ db database.DB }

func (d *deduplicator) CheckRoute(route warren.RouteInfo) error {
	if route.BatchSize > 0 {
		return errors.New("outbox: Deduplicate gives each message a transaction, which a batch cannot share; use it on routes that take one at a time")
	}
	d.inbox.addQueue(route.Queue)
	return wrap.Check(d.next, route)
}

func (d *deduplicator) Handle(ctx context.Context, m *warren.Message) error {
	db := d.store.db
	if ctx.Value(recordedKey{db}) != nil {
		return d.next.Handle(ctx, m) // it is in the chain twice, and would wait for itself
	}
	r := d.inbox.recordOf(ctx, m)
	tx, err := d.begin(ctx)
	if err != nil {
		return d.requeue(ctx, m, err)
	}
	defer tx.Rollback(ctx)

	fresh, err := d.inbox.addHandled(ctx, tx, r)
	if err != nil {
		return d.requeue(ctx, m, err)
	}
	if !fresh {
		d.duplicates.Add(ctx, 1, metric.WithAttributes(semconv.MessagingDestinationName(m.Queue)))
		d.config.Logger.DebugContext(ctx, "warren: duplicate message skipped", "queue", m.Queue, "message_id", m.ID)
		return nil
	}
	if m.Redelivered {
		// OnFailure may have announced its failure just before a crash. It must
		// then be dead-lettered, and not have another chance to succeed.
		if cause, failed, err := d.inbox.recentFailure(ctx, tx, r); err != nil {
			return d.requeue(ctx, m, err)
		} else if failed {
			return warren.Permanent(errors.New(cause))
		}
	}
	if err := d.next.Handle(context.WithValue(database.WithTx(ctx, db, tx), recordedKey{db}, true), m); err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return fmt.Errorf("committing the handler's transaction: %w", err)
	}
	d.inbox.tidy(ctx, r)
	return nil
}

func (d *deduplicator) begin(ctx context.Context) (database.Tx, error) {
	if !d.schemaChecked.Load() {
		if err := d.store.check(ctx); err != nil {
			return nil, err
		}
		d.schemaChecked.Store(true)
	}
	return d.store.db.Begin(ctx, d.config.Isolation)
}

func (d *deduplicator) requeue(ctx context.Context, m *warren.Message, err error) error {
	if ctx.Err() == nil {
		d.warning.Do(func() {
			d.config.Logger.WarnContext(ctx, "warren: messages wait, as they cannot be checked for duplicates", "queue", m.Queue, "error", err)
		})
	}
	return warren.Requeue(fmt.Errorf("checking for a duplicate: %w", err))
}
