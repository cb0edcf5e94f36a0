package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/broker"
)

// The statuses of a row that is not sent. The relay looks only at pending rows
// whose attempt_at has come, so no number of others slows it. That column is the
// time of the next attempt or, once the row is sent, of the last.
//
// A condition beside a list of ids says what the status is not. One that said
// what it is would let PostgreSQL walk the index by time.
const (
	pending = "pending"
	held    = "held" // behind an unsent row of its key
	failed  = "failed"
)

// row is a pending row. Its message id, properties and payload are set once it is loaded.
type row struct {
	columns
	id        int64
	key       string
	bytes     int
	attempts  int
	lastError string
	scheduled bool
	loaded    bool
}

func (r *row) wasRefused() bool { return strings.Contains(r.lastError, broker.ErrRefused.Error()) }

func idsOf(rows []*row) []int64 {
	ids := make([]int64, len(rows))
	for i, r := range rows {
		ids[i] = r.id
	}
	return ids
}

// dueRows ends a query for the rows that have waited longest. It goes by status and
// not by position, so it finds a row however late that was committed.
const dueRows = " FROM {outbox} {by time} WHERE status = 'pending' AND attempt_at <= {now} ORDER BY attempt_at, id LIMIT ?"

func (s *store) due(ctx context.Context) ([]row, error) {
	return read(ctx, s, func(r *row) []any {
		return []any{&r.id, &r.key, &r.exchange, &r.routingKey, &r.bytes, &r.attempts, &r.lastError, &r.scheduled}
	}, "SELECT id, COALESCE(ordering_key, ''), exchange, routing_key, size, attempts, last_error, ({scheduled})"+dueRows, batchSize)
}

// othersMayBeDue returns false if every row that is due has this key.
func (s *store) othersMayBeDue(ctx context.Context, key string) (bool, error) {
	const lookAhead = 20 * batchSize
	counts, err := read(ctx, s, func(n *[2]int) []any { return []any{&n[0], &n[1]} },
		"SELECT count(*), count(CASE WHEN ordering_key = ? THEN 1 END) FROM (SELECT ordering_key"+dueRows+") d", key, lookAhead)
	if err != nil {
		return true, err
	}
	all, ofKey := counts[0][0], counts[0][1]
	return all == lookAhead || ofKey < all, nil
}

// untilNextAttempt returns how long it is until a pending row is due, which is
// negative if one has been due for a while. It returns false if no row is pending.
func (s *store) untilNextAttempt(ctx context.Context) (time.Duration, bool, error) {
	micros, err := read(ctx, s, column[int64], fmt.Sprintf("SELECT %s - %s FROM {outbox} {by time} WHERE status = 'pending' ORDER BY attempt_at LIMIT 1",
		s.asMicros("attempt_at"), s.asMicros("{now}")))
	if len(micros) == 0 {
		return 0, false, err
	}
	return time.Duration(micros[0]) * time.Microsecond, true, nil
}

// load reads the messages of rows.
func (s *store) load(ctx context.Context, rows []*row) error {
	if len(rows) == 0 {
		return nil
	}
	byID := make(map[int64]*row, len(rows))
	for _, r := range rows {
		byID[r.id] = r
	}
	among, args := s.amongArgument(idsOf(rows))
	messages, err := read(ctx, s, func(r *row) []any { return []any{&r.id, &r.messageID, &r.properties, &r.payload} },
		"SELECT id, message_id, properties, payload FROM {outbox} {by id} WHERE "+among, args...)
	for _, from := range messages {
		r := byID[from.id]
		r.messageID, r.properties, r.payload, r.loaded = from.messageID, from.properties, from.payload, true
	}
	return err
}

// keyedRow is an unsent row that has an ordering key.
type keyedRow struct {
	key, status string
	id          int64
}

// firstUnsent returns the first want[key] unsent rows of each key, in order.
func (s *store) firstUnsent(ctx context.Context, want map[string]int) (map[string][]keyedRow, error) {
	if len(want) == 0 {
		return nil, nil
	}
	query, args := s.firstOfKeys(want)
	rows, err := read(ctx, s, func(r *keyedRow) []any { return []any{&r.key, &r.id, &r.status} }, query, args...)
	slices.SortFunc(rows, func(a, b keyedRow) int { return cmp.Compare(a.id, b.id) })
	byKey := make(map[string][]keyedRow, len(want))
	for _, r := range rows {
		byKey[r.key] = append(byKey[r.key], r)
	}
	return byKey, err
}

func (s *store) hold(ctx context.Context, ids []int64) error {
	_, err := s.change(ctx, ids, "UPDATE {outbox} {by id} SET status = 'held', updated_at = {now} WHERE status NOT IN ('sent', 'failed') AND")
	return err
}

// release makes up to perKey held rows of each key pending, behind all that is due
// already, so a key with many rows alternates with the others. It is never wrong
// to release a row: the relay holds it again if it is not next.
func (s *store) release(ctx context.Context, keys []string, perKey int) error {
	for keys := range slices.Chunk(keys, batchSize) {
		want := make(map[string]int, len(keys))
		for _, key := range keys {
			want[key] = perKey
		}
		unsent, err := s.firstUnsent(ctx, want)
		if err != nil {
			return err
		}
		var ids []int64
		for _, rows := range unsent {
			for _, r := range rows {
				if rows[0].status == held && r.status == held {
					ids = append(ids, r.id)
				}
			}
		}
		slices.Sort(ids)
		if _, err := s.change(ctx, ids, `UPDATE {outbox} {by id} SET status = 'pending', updated_at = {now}, attempt_at = {now}
			WHERE status NOT IN ('pending', 'sent', 'failed') AND`); err != nil {
			return err
		}
	}
	return nil
}

// stranded returns keys whose first row is held, with nothing ahead to release
// it. That comes of a crash between two statements, or of a row deleted by hand.
func (s *store) stranded(ctx context.Context) ([]string, error) {
	return read(ctx, s, column[string], `SELECT k.name FROM (
		SELECT ordering_key AS name, min(id) AS head FROM {outbox} {by time} WHERE status = 'held' GROUP BY ordering_key) k
		WHERE k.head = (SELECT id FROM {outbox} {by key} WHERE {unsent} AND {first of k.name} LIMIT 1) LIMIT ?`, batchSize)
}

func (s *store) markSent(ctx context.Context, ids []int64) error {
	_, err := s.change(ctx, ids, `UPDATE {outbox} {by id} SET status = 'sent', attempts = attempts + 1,
		updated_at = {now}, attempt_at = {now} WHERE status <> 'sent' AND`)
	return err
}

func (s *store) markUnsent(ctx context.Context, ids []int64, r unsentResult, pause time.Duration) error {
	_, err := s.change(ctx, ids, `UPDATE {outbox} {by id} SET status = ?, attempts = ?, last_error = ?,
		updated_at = {now}, attempt_at = {later} WHERE status <> 'sent' AND`, r.status, r.attempts, r.reason, pause.Microseconds())
	return err
}

// deleteSent deletes one batch of rows that were sent longer ago than age, and
// reports whether there may be more.
func (s *store) deleteSent(ctx context.Context, age time.Duration) (more bool, err error) {
	ids, err := read(ctx, s, column[int64], `SELECT id FROM {outbox} {by time}
		WHERE status = 'sent' AND attempt_at < {later} ORDER BY attempt_at LIMIT ?`, -age.Microseconds(), batchSize)
	if err == nil {
		_, err = s.change(ctx, ids, "{delete outbox} WHERE status NOT IN ('pending', 'held', 'failed') AND")
	}
	return len(ids) == batchSize, err
}
