// Package database is what the outbox needs of a database driver, so that its SQL
// and its relay are written once for database/sql and pgx.
package database

import (
	"context"
	"database/sql"
)

// Querier runs statements, on a pool or in a transaction.
type Querier interface {
	// Exec returns how many rows the statement changed.
	Exec(ctx context.Context, query string, args ...any) (int, error)

	// Query reads every row into the fields that next returns for it.
	Query(ctx context.Context, next func() []any, query string, args ...any) error
}

// DB is a pool of connections. Two values for the same pool must be equal.
type DB interface {
	Querier
	Begin(ctx context.Context, isolation sql.IsolationLevel) (Tx, error)

	// MaxConns is the most connections that the pool opens, or 0 for no limit.
	MaxConns() int
}

// Tx is a transaction.
type Tx interface {
	Querier
	Commit(ctx context.Context) error

	// Rollback does nothing after Commit. It reports no error, because a
	// transaction whose connection is lost is rolled back too.
	Rollback(ctx context.Context)
}

// txKey names the pool, so a context can carry a transaction for each of several.
type txKey struct{ db DB }

// WithTx returns a context that carries tx, a transaction of db.
func WithTx(ctx context.Context, db DB, tx Tx) context.Context {
	return context.WithValue(ctx, txKey{db}, tx)
}

// TxFrom returns the transaction of db that ctx carries, or nil.
func TxFrom(ctx context.Context, db DB) Tx {
	tx, _ := ctx.Value(txKey{db}).(Tx)
	return tx
}

// Rows is the result of a query, as both drivers give it.
type Rows interface {
	Next() bool
	Scan(fields ...any) error
	Err() error
}

// Scan reads every row into the fields that next returns for it.
func Scan(rows Rows, next func() []any) error {
	for rows.Next() {
		if err := rows.Scan(next()...); err != nil {
			return err
		}
	}
	return rows.Err()
}
