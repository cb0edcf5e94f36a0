package database

import (
	"context"
	"database/sql"
)

// SQLDB is a [DB] on database/sql.
type SQLDB struct{ DB *sql.DB }

// Exec implements [Querier].
func (d SQLDB) Exec(ctx context.Context, query string, args ...any) (int, error) {
	return affected(d.DB.ExecContext(ctx, query, args...))
}

// Query implements [Querier].
func (d SQLDB) Query(ctx context.Context, next func() []any, query string, args ...any) error {
	return querySQL(ctx, d.DB.QueryContext, next, query, args)
}

// Begin implements [DB].
func (d SQLDB) Begin(ctx context.Context, isolation sql.IsolationLevel) (Tx, error) {
	tx, err := d.DB.BeginTx(ctx, &sql.TxOptions{Isolation: isolation})
	if err != nil {
		return nil, err
	}
	return SQLTx{tx}, nil
}

// MaxConns implements [DB].
func (d SQLDB) MaxConns() int { return d.DB.Stats().MaxOpenConnections }

// SQLTx is a [Tx] on database/sql.
type SQLTx struct{ Tx *sql.Tx }

// Exec implements [Querier].
func (t SQLTx) Exec(ctx context.Context, query string, args ...any) (int, error) {
	return affected(t.Tx.ExecContext(ctx, query, args...))
}

// ExecPrepared is Exec through a prepared statement, so that the driver cannot
// write the arguments into the text, where escaping may double their size.
func (t SQLTx) ExecPrepared(ctx context.Context, query string, args ...any) (int, error) {
	statement, err := t.Tx.PrepareContext(ctx, query)
	if err != nil {
		return 0, err
	}
	defer statement.Close()
	return affected(statement.ExecContext(ctx, args...))
}

// Query implements [Querier].
func (t SQLTx) Query(ctx context.Context, next func() []any, query string, args ...any) error {
	return querySQL(ctx, t.Tx.QueryContext, next, query, args)
}

// Commit implements [Tx].
func (t SQLTx) Commit(context.Context) error { return t.Tx.Commit() }

// Rollback implements [Tx].
func (t SQLTx) Rollback(context.Context) { _ = t.Tx.Rollback() }

func affected(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

type queryFunc func(ctx context.Context, query string, args ...any) (*sql.Rows, error)

func querySQL(ctx context.Context, run queryFunc, next func() []any, query string, args []any) error {
	rows, err := run(ctx, query, args...) //nolint:rowserrcheck // Scan checks it
	if err != nil {
		return err
	}
	defer rows.Close()
	return Scan(rows, next)
}
