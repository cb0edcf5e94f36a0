// Command outbox moves money between accounts. The debit and its message are one
// transaction, and so are the credit and the record of that message, so every
// transfer takes effect exactly once, whatever is killed along the way.
//
//	go run ./examples/outbox
//
// That needs nothing installed: it uses SQLite and a broker in memory. Set
// DATABASE_URL for PostgreSQL, and AMQP_URL for RabbitMQ.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	mathrand "math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
)

type settings struct {
	databaseURL, amqpURL string
	transfers            int
	pause                time.Duration
	serve, pgx           bool
}

func main() {
	s := settings{databaseURL: os.Getenv("DATABASE_URL"), amqpURL: os.Getenv("AMQP_URL")}
	flag.IntVar(&s.transfers, "transfers", 1000, "how many transfers to try")
	flag.DurationVar(&s.pause, "pause", 0, "how long each of four tellers rests between transfers")
	flag.BoolVar(&s.serve, "serve", false, "keep running once they are through")
	flag.BoolVar(&s.pgx, "pgx", false, "use pgx's own pool, and not database/sql")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "outbox:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.pgx && s.databaseURL == "" {
		return errors.New("-pgx needs PostgreSQL; set DATABASE_URL")
	}
	driver, dialect, source := "pgx", outbox.PostgreSQL, s.databaseURL
	if source == "" {
		dir, err := os.MkdirTemp("", "bank-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		driver, dialect, source = "sqlite", outbox.SQLite, filepath.Join(dir, "bank.db")+"?_pragma=journal_mode(wal)"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return err
	}
	defer db.Close()
	if db.SetMaxIdleConns(20); dialect == outbox.SQLite {
		db.SetMaxOpenConns(1) // it has one writer at a time
	}

	var mq interface {
		broker.Broker
		io.Closer
	}
	outgoing := broker.Use(middleware.Outgoing()...)
	if s.amqpURL == "" {
		mq = memory.New(outgoing)
	} else if mq, err = broker.Dial(ctx, s.amqpURL, outgoing); err != nil {
		return err
	}
	defer mq.Close()

	var b *bank
	if s.pgx {
		var pool *pgxpool.Pool
		if pool, err = pgxpool.New(ctx, s.databaseURL); err != nil {
			return err
		}
		defer pool.Close()
		b, err = bankOnPgx(db, pool)
	} else {
		b, err = bankOnSQL(db, dialect)
	}
	if err != nil {
		return err
	}
	if err := b.createTables(ctx); err != nil {
		return err
	}

	r := warren.NewRouter(mq, layout)
	r.Use(middleware.Standard()...)
	r.Use(b.box.Deduplicate())
	r.Handle("credits", warren.JSON(b.credit), warren.Concurrency(8))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r.Go(func(ctx context.Context) error { return b.box.Relay(ctx, mq) })
	r.Go(func(ctx context.Context) error {
		if b.demonstrate(ctx, s, out); !s.serve {
			stop()
		}
		return nil
	})
	return r.Run(ctx)
}

// demonstrate tries the transfers, of which about one in twenty is too large, and
// prints the books once they balance.
func (b *bank) demonstrate(ctx context.Context, s settings, out io.Writer) {
	var tried, refused atomic.Int64
	var tellers sync.WaitGroup
	for range 4 {
		tellers.Go(func() {
			for ; ctx.Err() == nil && tried.Add(1) <= int64(s.transfers); time.Sleep(s.pause) {
				t := Transfer{ID: rand.Text(), From: mathrand.N(accounts), To: mathrand.N(accounts), Amount: 1 + mathrand.N(100)}
				if mathrand.N(20) == 0 {
					t.Amount += accounts * openingBalance
				}
				if err := b.debit(ctx, t); errors.Is(err, errOverdrawn) {
					refused.Add(1)
				} else if err != nil && ctx.Err() == nil {
					slog.Warn("a transfer failed", "error", err)
					time.Sleep(200 * time.Millisecond)
				}
			}
		})
	}
	tellers.Wait()
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		if k, err := b.books(ctx); err == nil && k.credits >= k.debits {
			fmt.Fprintf(out, "%d transfers debited, %d credited, %d rolled back\n", k.debits, k.credits, refused.Load())
			fmt.Fprintf(out, "the accounts opened with %d and hold %d\n", accounts*openingBalance, k.money)
			return
		}
	}
}
