package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"
)

// The statuses of a row. The relay looks only at pending rows whose attempt_at
// has come, so no number of others slows it. That column is the time of the next
// attempt or, once the row is sent, of the last.
//
// A condition beside a list of ids says what the status is not. One that said
// what it is would let PostgreSQL walk the index by time.
const (
	pending = "pending"
	held    = "held" // behind an unsent row of its key
	failed  = "failed"
)

// newRow is a message on its way into the table.
type newRow struct {
	columns
	key   string
	delay time.Duration
}

func (s *store) insert(ctx context.Context, tx *sql.Tx, rows []newRow) error {
	args := make([]any, 0, 9*len(rows))
	for _, r := range rows {
		delay := (r.delay - 1).Microseconds() + min(int64(r.delay), 1) // rounded up
		key := sql.NullString{String: r.key, Valid: r.key != ""}
		args = append(args, r.messageID, r.exchange, r.routingKey, key, r.properties, r.payload, r.size(), delay, delay)
	}
	values := strings.Repeat(", (?, ?, ?, ?, ?, ?, ?, {now}, {now}, {later}, {later})", len(rows))
	_, err := tx.ExecContext(ctx, s.sql(`INSERT INTO {outbox} (message_id, exchange, routing_key, ordering_key, properties,
		payload, size, created_at, updated_at, due_at, attempt_at) VALUES`+values[1:]), args...)
	return err
}

// row is a pending row, without its message until that is loaded.
type row struct {
	columns
	id       int64
	key      string
	bytes    int
	attempts int
}

// due returns the rows that have waited longest. It goes by status and not by
// position, so it finds a row however late that was committed.
func (s *store) due(ctx context.Context) ([]row, error) {
	return read(ctx, s, func(r *row) []any { return []any{&r.id, &r.key, &r.bytes, &r.attempts} },
		`SELECT id, COALESCE(ordering_key, ''), size, attempts FROM {outbox} {by time}
		WHERE status = 'pending' AND attempt_at <= {now} ORDER BY attempt_at, id LIMIT ?`, batchSize)
}

// load returns the messages of rows by id.
func (s *store) load(ctx context.Context, ids []int64) (map[int64]columns, error) {
	among, args := s.amongArgument(ids)
	rows, err := read(ctx, s, func(r *row) []any {
		return []any{&r.id, &r.messageID, &r.exchange, &r.routingKey, &r.properties, &r.payload}
	}, "SELECT id, message_id, exchange, routing_key, properties, payload FROM {outbox} {by id} WHERE "+among, args...)
	loaded := make(map[int64]columns, len(rows))
	for _, r := range rows {
		loaded[r.id] = r.columns
	}
	return loaded, err
}

// place is a row in its key's line.
type place struct {
	key, status string
	id          int64
}

// heads returns the first want[key] unsent rows of each key, in order.
func (s *store) heads(ctx context.Context, want map[string]int) (map[string][]place, error) {
	if len(want) == 0 {
		return nil, nil
	}
	query, args := s.lines(want)
	places, err := read(ctx, s, func(p *place) []any { return []any{&p.key, &p.id, &p.status} }, query, args...)
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.id, b.id) })
	lines := make(map[string][]place, len(want))
	for _, p := range places {
		lines[p.key] = append(lines[p.key], p)
	}
	return lines, err
}

func (s *store) hold(ctx context.Context, ids []int64) error {
	_, err := s.change(ctx, ids, "UPDATE {outbox} {by id} SET status = 'held', updated_at = {now} WHERE status NOT IN ('sent', 'failed') AND")
	return err
}

// release makes the first held rows of each key pending, behind all that is due
// already, so a key with a long line takes turns with the others. It is never
// wrong to release a row: the relay holds it again if it is not next.
func (s *store) release(ctx context.Context, keys []string) error {
	for keys := range slices.Chunk(keys, batchSize) {
		want := make(map[string]int, len(keys))
		for _, key := range keys {
			want[key] = maxRun
		}
		lines, err := s.heads(ctx, want)
		if err != nil {
			return err
		}
		var ids []int64
		for _, line := range lines {
			for _, p := range line {
				if line[0].status == held && p.status == held {
					ids = append(ids, p.id)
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

// setback is what becomes of rows that were tried and not sent.
type setback struct {
	status   string // pending or failed
	attempts int
	reason   string
	pause    time.Duration
}

func (s *store) markUnsent(ctx context.Context, ids []int64, b setback) error {
	_, err := s.change(ctx, ids, `UPDATE {outbox} {by id} SET status = ?, attempts = ?, last_error = ?,
		updated_at = {now}, attempt_at = {later} WHERE status <> 'sent' AND`, b.status, b.attempts, b.reason, b.pause.Microseconds())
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
