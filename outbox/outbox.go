// Package outbox makes a database change and its messages one step.
//
// [Outbox.Publish] writes messages to a table in the caller's transaction, and
// [Outbox.Relay] sends what was committed to the broker, at least once.
// [Outbox.Deduplicate] records each message that a consumer handles in the same
// transaction as the handler's writes, so a second copy changes nothing.
// Together they give each committed message exactly one effect.
//
// It works on database/sql with PostgreSQL, MySQL, MariaDB and SQLite, and
// imports no driver. Package pgxoutbox is the same for pgx's own pool.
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
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/outbox/internal/database"
)

// Config holds the settings of an [Outbox]. The zero value works.
type Config struct {
	// OrderBy returns a message's ordering key, or "" if it has none. Messages
	// with one key reach the broker in the order they were written, so one that
	// cannot be sent holds back the later ones of its key. A message with a Delay
	// takes its place in that order only when it is due.
	OrderBy func(*broker.Message) string

	// KindOf, if set, tells apart events that share their id, exchange, routing key
	// and type, which [Outbox.Deduplicate] would otherwise take for copies. It
	// returns what names the kind of event, such as a header.
	KindOf func(*broker.Message) string

	// Prefix begins the name of each table. The default is "warren".
	Prefix string

	// Poll is the longest that an idle relay waits between looks at the table.
	// The default is 100 ms.
	Poll time.Duration

	// Lease is how long a relay may be silent before another takes over. The
	// default is 10 seconds.
	Lease time.Duration

	// MaxAttempts, if set, is how often a message that is unroutable or forbidden is
	// tried before it fails. By default it is tried without end, so that it reaches
	// a subscriber that is deployed late.
	MaxAttempts int

	// KeepSent is how long the row of a sent message stays. The default is a day.
	KeepSent time.Duration

	// KeepHandled is how long [Outbox.Deduplicate] remembers a message. The
	// default is 7 days.
	KeepHandled time.Duration

	// Isolation is that of the transactions that the outbox begins for your code.
	// The default is the database's.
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
	inbox     *inbox
	relays    relaySet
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
	return NewWithDriver(database.SQLDB{DB: db}, d, c, opts...)
}

// NewWithDriver is how package pgxoutbox makes an outbox. Programs call [New] or pgxoutbox.New.
func NewWithDriver(db database.DB, d Dialect, c Config, opts ...broker.Option) (*Outbox, error) {
	if min(c.Poll, c.Lease, c.KeepSent, c.KeepHandled) < 0 || c.MaxAttempts < 0 {
		return nil, errors.New("outbox: Poll, Lease, MaxAttempts, KeepSent and KeepHandled must not be negative")
	}
	c.Poll, c.Lease = cmp.Or(c.Poll, 100*time.Millisecond), cmp.Or(c.Lease, 10*time.Second)
	c.KeepSent, c.KeepHandled = cmp.Or(c.KeepSent, 24*time.Hour), cmp.Or(c.KeepHandled, 7*24*time.Hour)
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
	o.inbox = &inbox{store: s, kindOf: c.KindOf, keep: c.KeepHandled, log: c.Logger, queueIDs: map[string]string{}, nextTidy: map[string]time.Time{}}
	o.limits, o.publisher = brokerkit.Apply(broker.PublisherFunc(o.write), opts...)
	return o, nil
}

// Transact calls f with a context that carries a transaction, for [Outbox.Tx],
// [Outbox.Publish] and [Outbox.Cancel], and commits it if f returns nil. If ctx
// has a transaction already, f joins that one, and its owner commits it.
func (o *Outbox) Transact(ctx context.Context, f func(ctx context.Context) error) error {
	if database.TxFrom(ctx, o.store.db) != nil {
		return f(ctx)
	}
	return o.store.inTx(ctx, o.config.Isolation, func(tx database.Tx) error { return f(database.WithTx(ctx, o.store.db, tx)) })
}

// WithTx returns a context in which [Outbox.Publish] and [Outbox.Cancel] use tx,
// which must be a transaction of the outbox's database.
func (o *Outbox) WithTx(ctx context.Context, tx *sql.Tx) context.Context {
	if tx == nil {
		return database.WithTx(ctx, o.store.db, nil)
	}
	return database.WithTx(ctx, o.store.db, database.SQLTx{Tx: tx})
}

// Tx returns the transaction that [Outbox.Transact], [Outbox.Deduplicate],
// [Outbox.OnFailure] or [Outbox.WithTx] put in ctx, or nil.
func (o *Outbox) Tx(ctx context.Context) *sql.Tx {
	carried, _ := database.TxFrom(ctx, o.store.db).(database.SQLTx)
	return carried.Tx
}
