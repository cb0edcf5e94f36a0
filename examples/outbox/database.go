package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/outbox/pgxoutbox"
)

// A service has one driver. This one can use either, to show both.

var outboxConfig = outbox.Config{
	OrderBy: func(m *broker.Message) string { return m.RoutingKey },
	Lease:   2 * time.Second, // this service is made to be killed
}

func bankOnSQL(db *sql.DB, dialect outbox.Dialect) (*bank, error) {
	box, err := outbox.New(db, dialect, outboxConfig, broker.Use(middleware.Outgoing()...))
	if err != nil {
		return nil, err
	}
	return &bank{db, box, func(ctx context.Context, query string, args ...any) (int64, error) {
		result, err := box.Tx(ctx).ExecContext(ctx, query, args...)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}}, nil
}

func bankOnPgx(db *sql.DB, pool *pgxpool.Pool) (*bank, error) {
	box, err := pgxoutbox.New(pool, outboxConfig, broker.Use(middleware.Outgoing()...))
	if err != nil {
		return nil, err
	}
	return &bank{db, box.Outbox, func(ctx context.Context, query string, args ...any) (int64, error) {
		tag, err := box.Tx(ctx).Exec(ctx, query, args...)
		return tag.RowsAffected(), err
	}}, nil
}
