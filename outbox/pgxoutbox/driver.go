package pgxoutbox

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/outbox/internal/database"
)

// rollbackTimeout ends the wait for a silent server. pgx then closes the connection.
const rollbackTimeout = 2 * time.Second

var isolationLevels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSnapshot:        pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

// querier is a [database.Querier] on a pool or a transaction.
type querier struct {
	conn interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int, error) {
	tag, err := q.conn.Exec(ctx, query, args...)
	return int(tag.RowsAffected()), err
}

func (q querier) Query(ctx context.Context, next func() []any, query string, args ...any) error {
	rows, err := q.conn.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return database.Scan(rows, next)
}

// pgxDB is a [database.DB].
type pgxDB struct {
	querier
	pool *pgxpool.Pool
}

func (d pgxDB) Begin(ctx context.Context, isolation sql.IsolationLevel) (database.Tx, error) {
	tx, err := d.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: isolationLevels[isolation]})
	if err != nil {
		return nil, err
	}
	return pgxTx{querier{tx}, tx}, nil
}

func (d pgxDB) MaxConns() int { return int(d.pool.Stat().MaxConns()) }

// pgxTx is a [database.Tx].
type pgxTx struct {
	querier
	tx pgx.Tx
}

func (t pgxTx) Commit(ctx context.Context) error { return t.tx.Commit(ctx) }

// Rollback outlives ctx, since with an ended context pgx would drop the connection.
func (t pgxTx) Rollback(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	_ = t.tx.Rollback(ctx)
}
