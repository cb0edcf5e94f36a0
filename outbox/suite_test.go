package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/outbox"
)

var must, eventually = rabbittest.Must, rabbittest.Eventually

// The servers start on first use. Tests share them, each with its own prefix.
var (
	postgres      servers.PostgreSQL
	mariadb       servers.MariaDB
	startPostgres = sync.OnceValue(func() error { return postgres.Start(context.Background()) })
	startMariaDB  = sync.OnceValue(func() error {
		if err := mariadb.Start(context.Background()); err != nil {
			return err
		}
		db, err := sql.Open("mysql", mariadb.DSN(""))
		if err != nil {
			return err
		}
		defer db.Close()
		_, err = db.Exec("CREATE DATABASE warren")
		return err
	})
)

func TestMain(m *testing.M) {
	defer postgres.Remove()
	defer mariadb.Remove()
	m.Run()
}

var dialects = []outbox.Dialect{outbox.SQLite, outbox.PostgreSQL, outbox.MySQL}

// each runs a test on every database.
func each(t *testing.T, test func(t *testing.T, d *database)) {
	t.Parallel()
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(t, open(t, dialect))
		})
	}
}

// eachOnFakeClock runs a test on every database, inside synctest.
func eachOnFakeClock(t *testing.T, test func(t *testing.T, b box)) {
	each(t, func(t *testing.T, outside *database) {
		synctest.Test(t, func(t *testing.T) {
			d := *outside
			d.t = t
			b := d.connect(d.dsn).box(outbox.Config{})
			if d.dialect == outbox.SQLite {
				b.SetMaxOpenConns(1) // its busy timeout keeps real time
			}
			test(t, b)
		})
	})
}

// database is an empty database, as far as tables with its prefix go.
type database struct {
	*sql.DB
	t                   testing.TB
	dialect             outbox.Dialect
	driver, dsn, prefix string
}

func open(t testing.TB, dialect outbox.Dialect) *database {
	d := &database{t: t, dialect: dialect, prefix: "t" + strings.ToLower(rand.Text()[:10])}
	switch dialect {
	case outbox.SQLite:
		d.driver, d.dsn = "sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)"
	case outbox.PostgreSQL:
		rabbittest.URL(t) // servers are started along with the broker
		rabbittest.MustStart(t, startPostgres())
		d.driver, d.dsn = "pgx", postgres.URL("postgres")
	case outbox.MySQL:
		rabbittest.URL(t)
		rabbittest.MustStart(t, startMariaDB())
		d.driver, d.dsn = "mysql", mariadb.DSN("warren")
	}
	return d.connect(d.dsn)
}

// connect returns another pool, as another instance of a service would have.
func (d database) connect(dsn string) *database {
	var err error
	d.DB, err = sql.Open(d.driver, dsn)
	must(d.t, err)
	d.t.Cleanup(func() { _ = d.Close() })
	must(d.t, d.Ping())
	return &d
}

// exec and count take SQL in which @ stands for the prefix.
func (d *database) exec(query string) {
	d.t.Helper()
	_, err := d.Exec(d.named(query))
	must(d.t, err)
}

func (d *database) count(from string) (n int) {
	d.t.Helper()
	must(d.t, d.QueryRow(d.named("SELECT count(*) FROM "+from)).Scan(&n))
	return n
}

func (d *database) named(query string) string { return strings.ReplaceAll(query, "@", d.prefix+"_") }

// box is an outbox under test. Its ordering key is a message's Type.
type box struct {
	*outbox.Outbox
	*database
}

func (d *database) bare(c outbox.Config, opts ...broker.Option) box {
	d.t.Helper()
	c.Prefix, c.Poll, c.OrderBy = d.prefix, 10*time.Millisecond, func(m *broker.Message) string { return m.Type }
	if c.Logger == nil {
		c.Logger = rabbittest.Logger(d.t)
	}
	o, err := outbox.New(d.DB, d.dialect, c, opts...)
	must(d.t, err)
	return box{o, d}
}

func (d *database) box(c outbox.Config, opts ...broker.Option) box {
	d.t.Helper()
	b := d.bare(c, opts...)
	must(d.t, b.Migrate(d.t.Context()))
	return b
}

// write publishes in a transaction, and leaves it open.
func (b box) write(ctx context.Context, msgs ...*broker.Message) *sql.Tx {
	b.t.Helper()
	tx, err := b.BeginTx(b.t.Context(), nil)
	must(b.t, err)
	must(b.t, b.Publish(b.WithTx(ctx, tx), msgs...))
	return tx
}

func (b box) commit(msgs ...*broker.Message) {
	b.t.Helper()
	must(b.t, b.write(b.t.Context(), msgs...).Commit())
}

// relay runs one until the test ends or stop is called.
func (b box) relay(p broker.Publisher) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := b.Relay(ctx, p); err != nil {
			b.t.Errorf("Relay: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	b.t.Cleanup(stop)
	return stop
}

// await waits for the backlog to be as wanted, whatever its age.
func (b box) await(want outbox.Stats) {
	b.t.Helper()
	var got outbox.Stats
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the backlog is %+v, want %+v", got, want)
		}
	}()
	eventually(b.t, "the backlog is as wanted", func() bool {
		var err error
		got, err = b.Outbox.Stats(b.t.Context())
		must(b.t, err)
		got.Age = 0
		return got == want
	})
}

func (b box) failures() (all []outbox.Failure) {
	b.t.Helper()
	for f, err := range b.Failures(b.t.Context()) {
		must(b.t, err)
		all = append(all, f)
	}
	return all
}

func msg(id, key string) *broker.Message { return &broker.Message{ID: id, Type: key, RoutingKey: "q"} }

// sink is a broker that keeps the messages that its judge returns nil for.
type sink struct {
	mu    sync.Mutex
	judge func(*broker.Message) error
	taken []*broker.Message
}

func (s *sink) Publish(_ context.Context, msgs ...*broker.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var failures []broker.Failure
	for i, m := range msgs {
		if s.judge != nil {
			if err := s.judge(m); err != nil {
				failures = append(failures, broker.Failure{Index: i, Message: m, Err: err})
				continue
			}
		}
		s.taken = append(s.taken, m)
	}
	if failures != nil {
		return &broker.PublishError{Failures: failures}
	}
	return nil
}

// reject fails the messages with these ids, and no others.
func (s *sink) reject(err error, ids ...string) *sink {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judge = func(m *broker.Message) error {
		if slices.Contains(ids, m.ID) {
			return err
		}
		return nil
	}
	return s
}

func (s *sink) messages() []*broker.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.taken)
}

func ids(msgs []*broker.Message) (out []string) {
	for _, m := range msgs {
		out = append(out, m.ID)
	}
	return out
}

func (s *sink) expect(t testing.TB, want ...string) {
	t.Helper()
	if got := ids(s.messages()); !slices.Equal(got, want) {
		t.Fatalf("the broker has %q, want %q", got, want)
	}
}
