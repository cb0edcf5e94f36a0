package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/rpc"
)

const (
	timeToPay    = time.Hour
	priceTimeout = 2 * time.Second
)

// status is how far an order has come.
type status string

const (
	placed    status = "placed"
	priced    status = "priced"
	paid      status = "paid"
	shipped   status = "shipped"
	cancelled status = "cancelled"
	refunding status = "refunding"
	refunded  status = "refunded"
)

// orders is the order service. It takes orders over HTTP, in front.go, and leads
// each through its steps, in process.go.
type orders struct {
	db     *sql.DB
	box    *outbox.Outbox
	client *rpc.Client
}

func openOrders(ctx context.Context, b broker.Broker, databaseFile string) (*orders, error) {
	db, err := sql.Open("sqlite", databaseFile)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer at a time
	s := &orders{db: db, client: rpc.NewClient(b)}
	if err := s.setUp(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *orders) setUp(ctx context.Context) (err error) {
	s.box, err = outbox.New(s.db, outbox.SQLite, outbox.Config{OrderBy: customerOf}, broker.Use(middleware.Outgoing()...))
	if err != nil {
		return err
	}
	if err := s.box.Migrate(ctx); err != nil {
		return err
	}
	_, err = s.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT NOT NULL, note TEXT NOT NULL)`)
	return err
}

func (s *orders) close() error { return errors.Join(s.client.Close(), s.db.Close()) }

func (s *orders) mount(r *warren.Router) {
	// Pricing has no Deduplicate, whose transaction would stay open during the call.
	var pricing warren.Mux
	orderPlaced.Handle(&pricing, s.price)
	r.Handle("pricing", &pricing, warren.OrderBy(customerOf), warren.Concurrency(8))

	var progress warren.Mux
	paymentSucceeded.Handle(&progress, s.paymentSucceeded)
	paymentFailed.Handle(&progress, s.cancelWith("the card was declined"))
	orderTimedOut.Handle(&progress, s.cancelWith("it was not paid in time"))
	shipmentSucceeded.Handle(&progress, s.shipmentSucceeded)
	shipmentFailed.Handle(&progress, s.shipmentFailed)
	refundSucceeded.Handle(&progress, s.refundSucceeded)
	r.Handle("progress", &progress, warren.OrderBy(customerOf), warren.With(s.box.Deduplicate()))

	r.Go(func(ctx context.Context) error { return s.box.Relay(ctx, r.Broker()) })
}

func (s *orders) askPrice(ctx context.Context, item string) (Price, error) {
	ctx, cancel := context.WithTimeout(ctx, priceTimeout)
	defer cancel()
	return rpc.Call[Price](ctx, s.client, prices, Item{item})
}
