package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/stored"
	"github.com/warren/warren/outbox/internal/database"
)

// ErrNoTransaction means that [Outbox.Publish] was given a context with no
// transaction, so its messages could not be part of one.
var ErrNoTransaction = errors.New("outbox: the context has no transaction; use Transact, WithTx, Deduplicate or OnFailure")

// One INSERT takes at most this many rows and, unless it has only one, this many bytes.
const insertRows, insertBytes = 100, 1 << 20

// Publish writes msgs in the transaction of ctx, to be sent if it commits, and
// leaves them unchanged. Each gets its id and timestamp now. A Delay counts from
// now, has no limit, and works with any exchange and with TTL. To be able to
// [Outbox.Cancel] a delayed message, give it an ID.
//
// The error is a [*broker.PublishError]. The messages that it does not list are
// written, so roll back to send none.
func (o *Outbox) Publish(ctx context.Context, msgs ...*broker.Message) error {
	return o.publisher.Publish(stored.Mark(ctx), msgs...)
}

func (o *Outbox) write(ctx context.Context, msgs ...*broker.Message) error {
	defer o.relays.wake()
	errs := make([]error, len(msgs))
	var rows []newRow
	tx := database.TxFrom(ctx, o.store.db)
	for i, m := range msgs {
		if tx == nil {
			errs[i] = ErrNoTransaction
		} else if row, err := o.prepare(m); err != nil {
			errs[i] = err
		} else {
			row.index = i
			rows = append(rows, row)
		}
	}
	o.insertAll(ctx, tx, rows, errs)

	var failures []broker.Failure
	for i, err := range errs {
		if err != nil {
			failures = append(failures, broker.Failure{Index: i, Message: msgs[i], Err: err})
		}
	}
	if failures == nil {
		return nil
	}
	return &broker.PublishError{Failures: failures}
}

// insertAll writes rows in as few statements as it may. For each row that it does
// not write, it puts the reason in errs.
func (o *Outbox) insertAll(ctx context.Context, tx database.Tx, rows []newRow, errs []error) {
	limit, err := o.store.statementLimit(ctx, tx, rows)
	rows = slices.DeleteFunc(rows, func(r newRow) bool {
		if err == nil && r.statementSize() > limit {
			errs[r.index] = fmt.Errorf("%w: writing it takes %d bytes, over the database's max_allowed_packet of %d",
				broker.ErrInvalid, r.statementSize(), limit)
		}
		return errs[r.index] != nil
	})
	for err == nil && len(rows) > 0 {
		n, size := 1, rows[0].statementSize()
		for ; n < min(len(rows), insertRows); n++ {
			if size += rows[n].statementSize(); size > min(limit, insertBytes) {
				break
			}
		}
		if err = o.store.insert(ctx, tx, rows[:n]); err == nil {
			rows = rows[n:]
		}
	}
	for _, r := range rows {
		errs[r.index] = fmt.Errorf("writing to the outbox: %w", err)
	}
}

func (o *Outbox) prepare(m *broker.Message) (row newRow, err error) {
	if m != nil { // the outbox does the waiting, so the broker's rules for a delay do not apply
		undelayed := *m
		row.delay, undelayed.Delay = max(m.Delay, 0), 0
		m = &undelayed
	}
	prepared, err := brokerkit.Prepare(m, o.limits.MaxBodySize)
	if err != nil {
		return row, err
	}
	if o.config.OrderBy != nil {
		row.key = identifier(o.config.OrderBy(&prepared))
	}
	row.columns, err = encode(prepared)
	return row, err
}
