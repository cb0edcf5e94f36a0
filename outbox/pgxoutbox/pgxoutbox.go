// Package pgxoutbox is package [outbox] for services that use pgx directly, with
// a [pgxpool.Pool] and [pgx.Tx]. The tables are the same, so instances on pgx and
// on database/sql can share them.
package pgxoutbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/outbox/internal/database"
)

// Outbox is an [outbox.Outbox] whose transactions are those of pgx.
type Outbox struct {
	*outbox.Outbox
	db database.DB
}

// New returns the outbox of pool, as [outbox.New] does for a *sql.DB.
func New(pool *pgxpool.Pool, c outbox.Config, opts ...broker.Option) (*Outbox, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	if _, known := isolationLevels[c.Isolation]; !known {
		return nil, fmt.Errorf("outbox: Isolation is %v, which PostgreSQL does not have", c.Isolation)
	}
	db := pgxDB{querier{pool}, pool}
	box, err := outbox.NewWithDriver(db, outbox.PostgreSQL, c, opts...)
	if err != nil {
		return nil, err
	}
	return &Outbox{box, db}, nil
}

// WithTx returns a context in which Publish and Cancel use tx, which must be a
// transaction of the outbox's database.
func (o *Outbox) WithTx(ctx context.Context, tx pgx.Tx) context.Context {
	if tx == nil {
		return database.WithTx(ctx, o.db, nil)
	}
	return database.WithTx(ctx, o.db, pgxTx{querier{tx}, tx})
}

// Tx returns the transaction that Transact, Deduplicate, OnFailure or
// [Outbox.WithTx] put in ctx, or nil.
func (o *Outbox) Tx(ctx context.Context) pgx.Tx {
	carried, _ := database.TxFrom(ctx, o.db).(pgxTx)
	return carried.tx
}
