package compat

import (
	"context"
	"database/sql"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/outbox"
)

func emptyDatabase(t *testing.T, dialect outbox.Dialect) *sql.DB {
	open := func(driver, source string) *sql.DB {
		db, err := sql.Open(driver, source)
		rt.Must(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	if dialect == outbox.SQLite {
		return open("sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)")
	}
	rt.URL(t) // servers are started along with the broker
	if dialect == outbox.PostgreSQL {
		var server servers.PostgreSQL
		t.Cleanup(server.Remove)
		rt.MustStart(t, server.Start(t.Context()))
		return open("pgx", server.URL("postgres"))
	}
	var server servers.MariaDB
	t.Cleanup(server.Remove)
	rt.MustStart(t, server.Start(t.Context()))
	_, err := open("mysql", server.DSN("")).Exec("CREATE DATABASE shop")
	rt.Must(t, err)
	return open("mysql", server.DSN("shop"))
}

// The tables hold five messages. "handled" was sent, and is on record as handled.
// "unroutable" has failed, and "held" waits behind it. "pending" is due, and
// "later" is due in a hundred years.
func TestTablesThatTheReleaseLeftBehind(t *testing.T) {
	t.Parallel()
	for _, dialect := range []outbox.Dialect{outbox.SQLite, outbox.PostgreSQL, outbox.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			ctx, db := t.Context(), emptyDatabase(t, dialect)
			for statement := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(string(stored(t, "outbox-"+string(dialect)+".sql"))), ";"), ";") {
				_, err := db.ExecContext(ctx, statement)
				rt.Must(t, err)
			}
			box, err := outbox.New(db, dialect, outbox.Config{KeepHandled: 99 * 365 * 24 * time.Hour, Logger: rt.Logger(t)})
			rt.Must(t, err)
			rt.Must(t, box.Migrate(ctx))
			stats, err := box.Stats(ctx)
			rt.Must(t, err)
			same(t, "pending, delayed, held and failed", []int{stats.Pending, stats.Delayed, stats.Held, stats.Failed}, []int{1, 1, 1, 1})

			b, handled := memory.New(), make(chan string, 10)
			t.Cleanup(func() { _ = b.Close() })
			r := warren.NewRouter(b, shop)
			r.Use(box.Deduplicate())
			r.Handle("billing", warren.HandlerFunc(func(_ context.Context, m *broker.Message) error {
				checkWhole(t, m)
				handled <- m.ID
				return nil
			}))
			r.Go(func(ctx context.Context) error { return box.Relay(ctx, b) })
			rt.Run(t, r)
			same(t, "the message that was due", rt.Receive(t, handled), "pending")

			rt.Must(t, b.Publish(ctx, sample("handled"), sample("new")))
			same(t, "the message after a duplicate", rt.Receive(t, handled), "new")

			for failure, err := range box.Failures(ctx) {
				rt.Must(t, err)
				same(t, "the failure", []string{failure.RoutingKey, failure.OrderingKey, failure.Reason}, []string{"invoice.sent", "k", "no queue would receive it"})
				_, err = box.Discard(ctx, failure.Row)
				rt.Must(t, err)
			}
			same(t, "the message behind the failed one", rt.Receive(t, handled), "held")
		})
	}
}
