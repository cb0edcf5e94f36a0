package outbox

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"
)

// Failure is a message that the relay could not send.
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

// failedOrRetrying is the condition for the rows that Failures and Retrying list.
const failedOrRetrying = "(status = 'failed' OR status NOT IN ('held', 'sent') AND last_error <> '')"

// Failures lists the messages that the relay has given up on, oldest first. It
// reads a page at a time and holds no connection between them, so the loop may use
// the outbox. An error is the last that it yields.
func (o *Outbox) Failures(ctx context.Context) iter.Seq2[Failure, error] {
	return o.store.failures(ctx, "SELECT id FROM {outbox} {by failed} WHERE status = 'failed'")
}

// Retrying lists, as [Outbox.Failures] does, the messages that the relay keeps
// trying, such as those that no queue is bound for or that a full queue refuses.
func (o *Outbox) Retrying(ctx context.Context) iter.Seq2[Failure, error] {
	return o.store.failures(ctx, "SELECT id FROM {outbox} {by time} WHERE status = 'pending' AND last_error <> ''")
}

// failures lists the rows whose ids the query returns.
func (s *store) failures(ctx context.Context, query string) iter.Seq2[Failure, error] {
	return func(yield func(Failure, error) bool) {
		ids, err := read(ctx, s, column[int64], query)
		slices.Sort(ids)
		for batch := range slices.Chunk(ids, batchSize) {
			var page []Failure
			if page, err = s.readFailures(ctx, batch); err != nil {
				break
			}
			for _, f := range page {
				if !yield(f, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Failure{}, fmt.Errorf("outbox: listing messages that were not sent: %w", err))
		}
	}
}

func (s *store) readFailures(ctx context.Context, ids []int64) ([]Failure, error) {
	type scanned struct {
		Failure
		created, failed int64
	}
	among, args := s.amongArgument(ids)
	rows, err := read(ctx, s, func(f *scanned) []any {
		return []any{&f.Row, &f.MessageID, &f.Exchange, &f.RoutingKey, &f.OrderingKey, &f.Attempts, &f.Reason, &f.created, &f.failed}
	}, fmt.Sprintf(`SELECT id, message_id, exchange, routing_key, COALESCE(ordering_key, ''), attempts, last_error, %s, %s
		FROM {outbox} {by id} WHERE %s AND %s ORDER BY id`, s.asMicros("created_at"), s.asMicros("updated_at"), failedOrRetrying, among), args...)
	page := make([]Failure, len(rows))
	for i, f := range rows {
		f.Created, f.Failed = time.UnixMicro(f.created), time.UnixMicro(f.failed)
		page[i] = f.Failure
	}
	return page, err
}

// Resend has the relay try failed or retrying messages now, with their attempts
// reset. It returns how many there were: any other row is left alone.
func (o *Outbox) Resend(ctx context.Context, rows ...int64) (int, error) {
	defer o.relays.wake()
	n, err := o.store.change(ctx, rows, `UPDATE {outbox} {by id} SET status = 'pending', attempts = 0, last_error = '',
		updated_at = {now}, attempt_at = {now} WHERE `+failedOrRetrying+" AND")
	if err != nil {
		err = fmt.Errorf("outbox: resending: %w", err)
	}
	return n, err
}

// Discard deletes failed or retrying messages for good, which lets the later ones of
// their keys go. It returns how many there were: any other row is left alone.
func (o *Outbox) Discard(ctx context.Context, rows ...int64) (discarded int, err error) {
	defer o.relays.wake()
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
	n, err := s.change(ctx, ids, "{delete outbox} WHERE "+failedOrRetrying+" AND")
	if err != nil {
		return n, err
	}
	return n, s.release(ctx, keys, fairShare)
}
