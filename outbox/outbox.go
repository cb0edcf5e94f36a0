// Package outbox makes a database change and its messages one step.
//
// [Outbox.Publish] writes messages to a table in the caller's transaction, and
// [Outbox.Relay] sends what was committed to the broker, at least once.
// [Outbox.Deduplicate] records each message that a consumer handles in the same
// transaction as the handler's writes, so a second copy changes nothing.
// Together they give each committed message exactly one effect.
//
// It works on database/sql with PostgreSQL, MySQL, MariaDB and SQLite, and
// imports no driver.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/broker"
)

// Config holds the settings of an [Outbox]. The zero value works.
type Config struct {
	// OrderBy returns a message's ordering key, or "" if it has none. Messages
	// with one key reach the broker in the order they were written, so one that
	// is delayed or has failed holds back the later ones of its key.
	OrderBy func(*broker.Message) string

	// Prefix begins the name of each table. The default is "warren".
	Prefix string

	// Poll is the longest that an idle relay waits between looks at the table.
	// The default is 100 ms.
	Poll time.Duration

	// Lease is how long a relay may be silent before another takes over. The
	// default is 10 seconds.
	Lease time.Duration

	// MaxAttempts is how often a message that is unroutable or forbidden is tried
	// before it fails. The default of 5 takes 15 seconds, which gives a service
	// that is starting the time to declare its queues.
	MaxAttempts int

	// KeepSent is how long the row of a sent message stays. The default is a day.
	KeepSent time.Duration

	// KeepHandled is how long [Outbox.Deduplicate] remembers a message. The
	// default is 7 days.
	KeepHandled time.Duration

	// Isolation is that of the transactions that [Outbox.Deduplicate] begins. The
	// default is the database's.
	Isolation sql.IsolationLevel

	// Logger defaults to slog.Default(), and MeterProvider to the global one.
	Logger        *slog.Logger
	MeterProvider metric.MeterProvider
}

// Outbox is the outbox of one database. It is a [broker.Publisher], and its
// methods are safe to call at once from several goroutines.
type Outbox struct {
	config    Config
	store     *store
	limits    broker.Config
	publisher broker.Publisher
}

// New returns the outbox of db, without using the database yet. Of opts,
// [broker.Use] wraps Publish in middleware, and [broker.Config.MaxBodySize] is
// the largest body that it takes.
func New(db *sql.DB, d Dialect, c Config, opts ...broker.Option) (*Outbox, error) {
	if db == nil {
		return nil, errors.New("outbox: the database is nil")
	}
	if min(c.Poll, c.Lease, c.KeepSent, c.KeepHandled) < 0 || c.MaxAttempts < 0 {
		return nil, errors.New("outbox: Poll, Lease, MaxAttempts, KeepSent and KeepHandled must not be negative")
	}
	c.Poll, c.Lease = cmp.Or(c.Poll, 100*time.Millisecond), cmp.Or(c.Lease, 10*time.Second)
	c.KeepSent, c.KeepHandled = cmp.Or(c.KeepSent, 24*time.Hour), cmp.Or(c.KeepHandled, 7*24*time.Hour)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 5)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.MeterProvider = cmp.Or(c.MeterProvider, otel.GetMeterProvider())
	if c.Lease < time.Second {
		return nil, fmt.Errorf("outbox: Lease is %v, and must be at least a second", c.Lease)
	}
	s, err := newStore(db, d, c.Prefix)
	if err != nil {
		return nil, err
	}
	o := &Outbox{config: c, store: s}
	o.limits, o.publisher = broker.Apply(broker.PublisherFunc(o.write), opts...)
	return o, nil
}

// txKey names the database, so a context can carry a transaction for each of several.
type txKey struct{ db *sql.DB }

// WithTx returns a context in which [Outbox.Publish] writes to tx, which must be
// a transaction of the outbox's database.
func (o *Outbox) WithTx(ctx context.Context, tx *sql.Tx) context.Context {
	return context.WithValue(ctx, txKey{o.store.db}, tx)
}

// Tx returns the transaction that [Outbox.Deduplicate] or [Outbox.WithTx] put in
// ctx, or nil.
func (o *Outbox) Tx(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{o.store.db}).(*sql.Tx)
	return tx
}
