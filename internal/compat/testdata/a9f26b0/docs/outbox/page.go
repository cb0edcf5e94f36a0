package page

import (
	"context"
	"database/sql"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

func serve(ctx context.Context, db *sql.DB, conn *broker.Conn, layout topology.Config) error {
	box, err := outbox.New(db, outbox.PostgreSQL, outbox.Config{}, broker.Use(middleware.Outgoing()...))
	if err != nil {
		return err
	}
	if err := box.Migrate(ctx); err != nil {
		return err
	}
	s := &shop{db, box}

	r := warren.NewRouter(conn, layout)
	r.Use(middleware.Standard()...)
	r.Use(box.Deduplicate()) // after Standard, so each attempt has its own transaction
	r.Handle("billing", warren.JSON(s.bill))
	r.Go(func(ctx context.Context) error { return box.Relay(ctx, conn) })
	return r.Run(ctx)
}

type shop struct {
	db  *sql.DB
	box *outbox.Outbox
}

type order struct {
	ID    string
	Total int
}

func (s *shop) place(ctx context.Context, o order) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1, $2)", o.ID, o.Total); err != nil {
		return err
	}
	to := broker.Message{Exchange: "orders", RoutingKey: "order.placed"}
	if err := broker.PublishJSON(s.box.WithTx(ctx, tx), s.box, to, o); err != nil {
		return err
	}
	return tx.Commit()
}

var byAccount = outbox.Config{OrderBy: func(m *broker.Message) string {
	account, _ := m.Headers["account"].(string)
	return account // "" is no key
}}

func resendTo(ctx context.Context, box *outbox.Outbox, exchange string) error {
	for f, err := range box.Failures(ctx) {
		if err == nil && f.Exchange == exchange {
			_, err = box.Resend(ctx, f.Row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) bill(ctx context.Context, o order) error {
	if _, err := s.box.Tx(ctx).ExecContext(ctx, "INSERT INTO invoices VALUES ($1, $2)", o.ID, o.Total); err != nil {
		return err
	}
	return broker.PublishJSON(ctx, s.box, broker.Message{Exchange: "orders", RoutingKey: "order.billed"}, o)
}
