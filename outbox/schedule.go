package outbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/warren/warren/outbox/internal/database"
)

// A message with a Delay is stored as a scheduled row, which has no place in the
// order of its key. When it is due, the relay replaces it with an ordinary row at
// the end of that order. Cancel deletes only scheduled rows, so the database
// decides which of the two came first.

// Cancel deletes the message with this id that was published with a Delay, and
// reports whether it was in time. After true, the message is never sent. False
// means that the relay has taken it already, or that there is no such message.
// If several scheduled messages have the id, it cancels all that it can.
//
// It uses the transaction of ctx if there is one, so a rollback undoes it. A
// message with no Delay is on its way from the start, and cannot be cancelled.
func (o *Outbox) Cancel(ctx context.Context, messageID string) (bool, error) {
	if messageID == "" || !isText(messageID) {
		return false, fmt.Errorf("outbox: cannot cancel by the id %.64q; give the message an ID that is text when you publish it", messageID)
	}
	var q database.Querier = o.store.db
	if tx := database.TxFrom(ctx, o.store.db); tx != nil {
		q = tx
	}
	n, err := o.store.deleteScheduled(ctx, q, messageID)
	if err != nil {
		return false, fmt.Errorf("outbox: cancelling %.64q: %w", messageID, err)
	}
	return n > 0, nil
}

func (s *store) deleteScheduled(ctx context.Context, q database.Querier, messageID string) (int, error) {
	// The test for an empty id is among the conditions of the partial index.
	const matching = " {outbox} {by message} WHERE message_id = ? AND message_id <> '' AND {scheduled}"
	if !s.locksGaps {
		return s.execIn(ctx, q, "DELETE FROM"+matching, messageID)
	}
	rows, err := readIn(ctx, s, q, func(r *row) []any { return []any{&r.id, &r.messageID} }, "SELECT id, message_id FROM"+matching, messageID)
	var ids []int64
	for _, r := range rows {
		if r.messageID == messageID { // MySQL ignores trailing spaces
			ids = append(ids, r.id)
		}
	}
	if len(ids) == 0 {
		return 0, err
	}
	return s.execIn(ctx, q, "{delete outbox} WHERE {scheduled} AND "+s.among(ids))
}

// activate replaces scheduled rows with ordinary ones, and returns how many. It
// passes over a row that an open transaction is cancelling.
func (s *store) activate(ctx context.Context, ids []int64) (activated int, err error) {
	// If this process froze with a whole batch locked, those rows would be all that other relays saw.
	for ids := range slices.Chunk(ids, batchSize/2) {
		var n int
		limited, cancel := context.WithTimeout(ctx, queryTimeout)
		err := s.inTx(limited, s.fewestLocks, func(tx database.Tx) (err error) {
			n, err = s.activateIn(limited, tx, ids)
			return err
		})
		if cancel(); err != nil {
			return activated, err
		}
		activated += n
	}
	return activated, nil
}

func (s *store) activateIn(ctx context.Context, tx database.Tx, ids []int64) (n int, err error) {
	if s.skipLocked != "" {
		ids, err = readIn(ctx, s, tx, column[int64], "SELECT id FROM {outbox} {by id} WHERE {scheduled} AND "+s.among(ids)+s.skipLocked)
		if len(ids) == 0 {
			return 0, err
		}
	}
	chosen := " WHERE {scheduled} AND " + s.among(ids)
	// Schema version 1 kept the key of a scheduled row in ordering_key.
	if _, err := s.execIn(ctx, tx, `INSERT INTO {outbox} (message_id, exchange, routing_key, ordering_key, properties, payload, size,
			created_at, updated_at, due_at, attempt_at)
		SELECT message_id, exchange, routing_key, COALESCE(scheduled_key, ordering_key), properties, payload, size,
			due_at, {now}, due_at, attempt_at FROM {outbox} {by id}`+chosen+" ORDER BY due_at, id"); err != nil {
		return 0, err
	}
	return s.execIn(ctx, tx, "{delete outbox}"+chosen)
}
