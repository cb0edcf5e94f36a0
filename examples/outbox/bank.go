package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

const accounts, openingBalance = 1000, 10_000

var layout = topology.Config{
	Exchanges: map[string]topology.Exchange{"bank": {}},
	Queues:    map[string]topology.Queue{"credits": {}},
	Bindings:  map[string]topology.Binding{"transfers": {Exchange: "bank", Queue: "credits", RoutingKey: "transfer.*"}},
}

// Transfer is the message: money that has left one account and is owed to another.
type Transfer struct {
	ID     string `json:"id"`
	From   int    `json:"from"`
	To     int    `json:"to"`
	Amount int    `json:"amount"`
}

var errOverdrawn = errors.New("the account would be overdrawn")

type bank struct {
	db  *sql.DB // makes the tables and reads the books
	box *outbox.Outbox

	// exec runs a statement in the transaction of ctx, and returns how many rows it changed.
	exec func(ctx context.Context, query string, args ...any) (int64, error)
}

// debit takes the money and announces it, in one transaction.
func (b *bank) debit(ctx context.Context, t Transfer) error {
	return b.box.Transact(ctx, func(ctx context.Context) error {
		covered, err := b.exec(ctx, "UPDATE accounts SET balance = balance - $1 WHERE id = $2 AND balance >= $1", t.Amount, t.From)
		if err != nil {
			return err
		}
		if _, err := b.exec(ctx, "INSERT INTO debits VALUES ($1, $2, $3, $4)", t.ID, t.From, t.To, t.Amount); err != nil {
			return err
		}
		to := broker.Message{Exchange: "bank", RoutingKey: fmt.Sprint("transfer.", t.To)}
		if err := broker.PublishJSON(ctx, b.box, to, t); err != nil {
			return err
		}
		if covered == 0 { // checked last, to show that a rollback takes the message with it
			return errOverdrawn
		}
		return nil
	})
}

// credit pays the money in. Nothing here guards against paying twice: the
// middleware that begins the transaction does.
func (b *bank) credit(ctx context.Context, t Transfer) error {
	if _, err := b.exec(ctx, "UPDATE accounts SET balance = balance + $1 WHERE id = $2", t.Amount, t.To); err != nil {
		return err
	}
	_, err := b.exec(ctx, "INSERT INTO credits VALUES ($1)", t.ID)
	return err
}

func (b *bank) createTables(ctx context.Context) error {
	_, err := b.db.ExecContext(ctx, fmt.Sprintf(`
		CREATE TABLE IF NOT EXISTS accounts (id integer PRIMARY KEY, balance bigint NOT NULL);
		CREATE TABLE IF NOT EXISTS debits (transfer text PRIMARY KEY, payer integer NOT NULL, payee integer NOT NULL, amount integer NOT NULL);
		CREATE TABLE IF NOT EXISTS credits (transfer text NOT NULL);
		WITH RECURSIVE n (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id + 1 < %d)
		INSERT INTO accounts SELECT id, %d FROM n WHERE NOT EXISTS (SELECT 1 FROM accounts)`, accounts, openingBalance))
	if err != nil {
		return err
	}
	return b.box.Migrate(ctx)
}

type books struct{ debits, credits, money int }

func (b *bank) books(ctx context.Context) (k books, err error) {
	err = b.db.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM debits), (SELECT count(*) FROM credits),
		(SELECT sum(balance) FROM accounts)`).Scan(&k.debits, &k.credits, &k.money)
	return k, err
}
