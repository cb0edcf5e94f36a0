package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wrap"
)

// Deduplicate returns middleware that runs the handler in a transaction, which
// [Outbox.Tx] returns and [Outbox.Publish] writes to. The same transaction
// records the message's queue and id, and commits only if the handler returns
// nil. A message that is on record is acknowledged without running the handler,
// and a copy that arrives while the first is being handled waits for its result.
// A message with no id is always handled.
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
		return &deduplicator{Outbox: o, next: next, duplicates: duplicates}
	}
}

type deduplicator struct {
	*Outbox
	next       warren.Handler
	duplicates metric.Int64Counter

	checked          atomic.Bool
	warning, tidying schedule
}

// handlingKey marks a context whose message is on record in a database.
type handlingKey txKey

func (d *deduplicator) CheckRoute(route warren.RouteInfo) error {
	if route.BatchSize > 0 {
		return errors.New("outbox: Deduplicate gives each message a transaction, which a batch cannot share; use it on routes that take one at a time")
	}
	return wrap.Check(d.next, route)
}

func (d *deduplicator) Handle(ctx context.Context, m *warren.Message) error {
	if ctx.Value(handlingKey{d.store.db}) != nil {
		return d.next.Handle(ctx, m) // it is in the chain twice, and would wait for itself
	}
	queue, id := m.Queue, m.ID
	tx, fresh, err := d.begin(ctx, queue, id)
	if err != nil {
		if ctx.Err() == nil && d.warning.due(10*time.Second) {
			d.config.Logger.WarnContext(ctx, "warren: messages wait, as they cannot be checked for duplicates", "queue", queue, "error", err)
		}
		return warren.Requeue(fmt.Errorf("checking for a duplicate: %w", err))
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit, and a lost connection rolls back too
	if !fresh {
		d.duplicates.Add(ctx, 1, metric.WithAttributes(semconv.MessagingDestinationName(queue)))
		d.config.Logger.DebugContext(ctx, "warren: duplicate message skipped", "queue", queue, "message_id", id)
		return nil
	}
	if err := d.next.Handle(context.WithValue(d.WithTx(ctx, tx), handlingKey{d.store.db}, true), m); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("committing the handler's transaction: %w", err)
	}
	d.tidy(ctx, queue)
	return nil
}

// begin returns a transaction that records the message, unless another has.
func (d *deduplicator) begin(ctx context.Context, queue, id string) (tx *sql.Tx, fresh bool, err error) {
	if !d.checked.Load() {
		if err := d.store.check(ctx); err != nil {
			return nil, false, err
		}
		d.checked.Store(true)
	}
	tx, err = d.store.db.BeginTx(ctx, &sql.TxOptions{Isolation: d.config.Isolation})
	if err != nil || id == "" {
		return tx, true, err
	}
	// This waits for a transaction that has written the same key and is still open.
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	n, err := affected(tx.ExecContext(limited, d.store.sql("{insert} INTO {inbox} (queue, message_id, created_at) VALUES (?, ?, {now}) {if new}"),
		identifier(queue), identifier(id)))
	if err != nil {
		_ = tx.Rollback() // the first error says why
	}
	return tx, n > 0, err
}

// tidy deletes a batch of the queue's old records now and then, and after every
// message while there are more. So the table stays bounded with no relay running.
func (d *deduplicator) tidy(ctx context.Context, queue string) {
	if !d.tidying.due(min(tidyEvery, d.config.KeepHandled)) {
		return
	}
	more, err := d.store.deleteHandled(ctx, identifier(queue), d.config.KeepHandled)
	if err != nil && ctx.Err() == nil {
		d.config.Logger.WarnContext(ctx, "warren: deleting old records of handled messages failed", "queue", queue, "error", err)
	} else if more {
		d.tidying.reset()
	}
}

func (s *store) deleteHandled(ctx context.Context, queue string, age time.Duration) (more bool, err error) {
	ids, err := read(ctx, s, column[any], `SELECT message_id FROM {inbox} {inbox by time}
		WHERE queue = ? AND created_at < {later} ORDER BY created_at LIMIT ?`, queue, -age.Microseconds(), batchSize)
	if len(ids) > 0 {
		_, err = s.exec(ctx, "{delete inbox} WHERE queue = ? AND message_id IN (?"+strings.Repeat(", ?", len(ids)-1)+")", append([]any{queue}, ids...)...)
	}
	return len(ids) == batchSize, err
}

// schedule lets one of many goroutines do a thing now and then.
type schedule struct{ last atomic.Pointer[time.Time] }

func (s *schedule) due(every time.Duration) bool {
	last := s.last.Load()
	return (last == nil || time.Since(*last) >= every) && s.last.CompareAndSwap(last, new(time.Now()))
}

func (s *schedule) reset() { s.last.Store(nil) }
