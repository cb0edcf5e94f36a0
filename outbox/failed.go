package outbox

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"
)

// Failure is a message that the relay has given up on.
type Failure struct {
	Row         int64     `json:"row"` // its id in the table
	MessageID   string    `json:"messageId"`
	Exchange    string    `json:"exchange"`
	RoutingKey  string    `json:"routingKey"`
	OrderingKey string    `json:"orderingKey,omitempty"` // later messages with this key wait for it
	Attempts    int       `json:"attempts"`
	Reason      string    `json:"reason"`
	Created     time.Time `json:"created"`
	Failed      time.Time `json:"failed"`
}

// Failures lists the failed messages, oldest first. It reads a page at a time and
// holds no connection between them, so the loop may use the outbox. An error is
// the last that it yields.
func (o *Outbox) Failures(ctx context.Context) iter.Seq2[Failure, error] {
	type stored struct {
		Failure
		created, failed int64
	}
	s := o.store
	query := fmt.Sprintf(`SELECT id, message_id, exchange, routing_key, COALESCE(ordering_key, ''), attempts, last_error, %s, %s
		FROM {outbox} {by failed} WHERE status = 'failed' AND id > ? ORDER BY id LIMIT ?`,
		fmt.Sprintf(s.micros, "created_at"), fmt.Sprintf(s.micros, "updated_at"))
	return func(yield func(Failure, error) bool) {
		for after := int64(0); ; {
			page, err := read(ctx, s, func(f *stored) []any {
				return []any{&f.Row, &f.MessageID, &f.Exchange, &f.RoutingKey, &f.OrderingKey, &f.Attempts, &f.Reason, &f.created, &f.failed}
			}, query, after, batchSize)
			if err != nil {
				yield(Failure{}, fmt.Errorf("outbox: listing failed messages: %w", err))
				return
			}
			for _, f := range page {
				f.Created, f.Failed, after = time.UnixMicro(f.created), time.UnixMicro(f.failed), f.Row
				if !yield(f.Failure, nil) {
					return
				}
			}
			if len(page) < batchSize {
				return
			}
		}
	}
}

// Resend hands failed messages back to the relay, with their attempts reset. It
// returns how many there were: a row that has not failed is left alone.
func (o *Outbox) Resend(ctx context.Context, rows ...int64) (int, error) {
	n, err := o.store.change(ctx, rows, `UPDATE {outbox} {by id} SET status = 'pending', attempts = 0,
		updated_at = {now}, attempt_at = {now} WHERE status NOT IN ('pending', 'held', 'sent') AND`)
	if err != nil {
		err = fmt.Errorf("outbox: resending: %w", err)
	}
	return n, err
}

// Discard deletes failed messages for good, which lets the later ones of their
// keys go. It returns how many there were: a row that has not failed is left alone.
func (o *Outbox) Discard(ctx context.Context, rows ...int64) (discarded int, err error) {
	for batch := range slices.Chunk(rows, batchSize) {
		n, err := o.store.discard(ctx, batch)
		if discarded += n; err != nil {
			return discarded, fmt.Errorf("outbox: discarding: %w", err)
		}
	}
	return discarded, nil
}

func (s *store) discard(ctx context.Context, ids []int64) (int, error) {
	among, args := s.amongArgument(ids)
	keys, err := read(ctx, s, column[string], "SELECT ordering_key FROM {outbox} {by id} WHERE ordering_key IS NOT NULL AND "+among, args...)
	if err != nil {
		return 0, err
	}
	n, err := s.change(ctx, ids, "{delete outbox} WHERE status NOT IN ('pending', 'held', 'sent') AND")
	if err != nil {
		return n, err
	}
	return n, s.release(ctx, keys)
}
