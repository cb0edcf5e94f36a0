package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func exampleOutbox(ctx context.Context) (*sql.DB, *outbox.Outbox) {
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	db.SetMaxOpenConns(1)
	box, err := outbox.New(db, outbox.SQLite, outbox.Config{})
	check(err)
	check(box.Migrate(ctx))
	return db, box
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	db, box := exampleOutbox(ctx)
	defer db.Close()

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	// The service's own writes go here.
	check(box.Publish(box.WithTx(ctx, tx), &broker.Message{Exchange: "orders", RoutingKey: "order.placed"}))
	check(tx.Commit())

	// A service passes its *broker.Conn.
	check(box.Relay(ctx, broker.PublisherFunc(func(_ context.Context, msgs ...*broker.Message) error {
		fmt.Println("sent", msgs[0].RoutingKey)
		stop()
		return nil
	})))
	// Output: sent order.placed
}

func ExampleOutbox_Deduplicate() {
	ctx := context.Background()
	db, box := exampleOutbox(ctx)
	defer db.Close()

	// A service passes the middleware to Router.Use.
	h := box.Deduplicate()(warren.HandlerFunc(func(_ context.Context, m *warren.Message) error {
		fmt.Println("charging for", m.ID) // with box.Tx(ctx)
		return nil
	}))
	for _, id := range []string{"order-1", "order-2", "order-1"} {
		check(h.Handle(ctx, &warren.Message{Queue: "billing", ID: id}))
	}
	// Output:
	// charging for order-1
	// charging for order-2
}
