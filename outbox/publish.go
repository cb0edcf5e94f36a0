package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/broker"
)

// ErrNoTransaction means that [Outbox.Publish] was given a context with no
// transaction, so its messages could not be part of one.
var ErrNoTransaction = errors.New("outbox: the context has no transaction; use WithTx or Deduplicate")

// One INSERT takes this many rows, or fewer once they have this many bytes.
const insertRows, insertBytes = 100, 1 << 20

// Publish writes msgs in the transaction of ctx, to be sent if it commits, and
// leaves them unchanged. Each gets its id and timestamp now. A Delay counts from
// now, has no limit, and works with any exchange and with TTL.
//
// The error is a [*broker.PublishError]. The messages that it does not list are
// written, so roll back to send none.
func (o *Outbox) Publish(ctx context.Context, msgs ...*broker.Message) error {
	return o.publisher.Publish(ctx, msgs...)
}

func (o *Outbox) write(ctx context.Context, msgs ...*broker.Message) error {
	var (
		failures []broker.Failure
		rows     []newRow
		indexes  []int
		size     int
		broken   error // once set, nothing more can be written
	)
	fail := func(i int, err error) {
		failures = append(failures, broker.Failure{Index: i, Message: msgs[i], Err: err})
	}
	tx := o.Tx(ctx)
	if tx == nil {
		broken = ErrNoTransaction
	}
	for i, m := range msgs {
		if broken != nil {
			fail(i, broken)
			continue
		}
		if row, err := o.prepare(m); err != nil {
			fail(i, err)
		} else {
			rows, indexes, size = append(rows, row), append(indexes, i), size+row.size()
		}
		if len(rows) == insertRows || size >= insertBytes || i == len(msgs)-1 && len(rows) > 0 {
			if err := o.store.insert(ctx, tx, rows); err != nil {
				broken = fmt.Errorf("writing to the outbox: %w", err)
				for _, i := range indexes {
					fail(i, broken)
				}
			}
			rows, indexes, size = rows[:0], indexes[:0], 0
		}
	}
	if failures == nil {
		return nil
	}
	slices.SortFunc(failures, func(a, b broker.Failure) int { return a.Index - b.Index })
	return &broker.PublishError{Failures: failures}
}

func (o *Outbox) prepare(m *broker.Message) (row newRow, err error) {
	if m != nil { // the outbox does the waiting, free of the broker's rules for that
		undelayed := *m
		row.delay, undelayed.Delay = max(m.Delay, 0), 0
		m = &undelayed
	}
	prepared, err := o.limits.Prepare(m)
	if err != nil {
		return row, err
	}
	if o.config.OrderBy != nil {
		row.key = identifier(o.config.OrderBy(&prepared))
	}
	row.columns, err = encode(prepared)
	return row, err
}
