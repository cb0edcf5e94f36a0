package outbox

import (
	"context"
	"database/sql"
	"math"
	"strings"
	"time"

	"github.com/warren/warren/outbox/internal/database"
)

// smallStatement is a size that any database takes, so its limit need not be read.
const smallStatement = 8 << 10

// newRow is a message on its way into the table.
type newRow struct {
	columns
	key   string
	delay time.Duration
	index int // among the arguments of Publish
}

// statementSize is at least what the row adds to an INSERT.
func (r *newRow) statementSize() int {
	const overhead = 512 // its share of the text, and its numbers
	return r.size() + len(r.messageID) + len(r.exchange) + len(r.routingKey) + len(r.key) + overhead
}

// statementLimit returns the size of the largest statement that tx takes. MySQL
// answers a larger one by closing the connection.
func (s *store) statementLimit(ctx context.Context, tx database.Tx, rows []newRow) (int, error) {
	if !s.needsLimit(rows) {
		return math.MaxInt, nil
	}
	return s.number(ctx, tx, s.maxPacket)
}

func (s *store) needsLimit(rows []newRow) bool {
	size := 0
	for i := range rows {
		size += rows[i].statementSize()
	}
	return s.maxPacket != "" && size > smallStatement
}

func (s *store) insert(ctx context.Context, tx database.Tx, rows []newRow) error {
	args := make([]any, 0, 10*len(rows))
	for _, r := range rows {
		delay := (r.delay - 1).Microseconds() + min(int64(r.delay), 1) // rounded up
		key := sql.NullString{String: r.key, Valid: r.key != "" && delay == 0}
		scheduledKey := sql.NullString{String: r.key, Valid: r.key != "" && delay > 0}
		args = append(args, r.messageID, r.exchange, r.routingKey, key, scheduledKey, r.properties, r.payload, r.size(), delay, delay)
	}
	exec := tx.Exec
	if sqlTx, ok := tx.(database.SQLTx); ok && s.needsLimit(rows) {
		exec = sqlTx.ExecPrepared // so that statementSize holds
	}
	values := strings.Repeat(", (?, ?, ?, ?, ?, ?, ?, ?, {now}, {now}, {later}, {later})", len(rows))
	_, err := exec(ctx, s.sql(`INSERT INTO {outbox} (message_id, exchange, routing_key, ordering_key, scheduled_key, properties,
		payload, size, created_at, updated_at, due_at, attempt_at) VALUES`+values[1:]), args...)
	return err
}
