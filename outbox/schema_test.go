package outbox_test

import (
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
)

func TestInstancesMigrateAtOnce(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		var instances sync.WaitGroup
		for range 5 {
			b := d.bare(outbox.Config{})
			instances.Go(func() {
				if err := b.Migrate(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		instances.Wait()
		if n := d.count("@schema"); n != 1 {
			t.Errorf("%d versions are on record", n)
		}
	})
}

// What version 1 stored must be sent and remembered by every release.
func TestVersion1(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		scripts, err := outbox.Migrations(d.dialect, "warren")
		must(t, err)
		frozen := map[outbox.Dialect]string{outbox.PostgreSQL: "f23af525cdb8", outbox.MySQL: "d956cfa21269", outbox.SQLite: "6266e90316c5"}
		if sum := fmt.Sprintf("%.6x", sha256.Sum256([]byte(scripts[0]))); sum != frozen[d.dialect] {
			t.Errorf("version 1 has changed, to %s; add a version instead", sum)
		}
		for statement := range strings.SplitSeq(strings.ReplaceAll(scripts[0], "warren_", "@"), "\n\n") {
			d.exec(statement)
		}
		const then = "'2026-01-02 03:04:05.678'"
		d.exec(`INSERT INTO @outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, created_at, updated_at, due_at, attempt_at)
			VALUES ('old', 'e', 'r', 'k', '{"v":1,"type":"k"}', 'body', 22, ` + strings.Repeat(then+", ", 3) + then + ")")
		d.exec("INSERT INTO @inbox VALUES ('q', 'sha256:a8100ae6aa1940d0b663bb31cd466142ebbdbd5187131b92d93818987832eb89', " + then + ")")

		b, s := d.box(outbox.Config{}), &sink{}
		b.relay(s)
		b.await(outbox.Stats{})
		if m := s.messages()[0]; m.ID != "old" || m.Exchange != "e" || m.RoutingKey != "r" || m.Type != "k" || string(m.Body) != "body" {
			t.Errorf("got %+v", m)
		}
		again := b.Deduplicate()(failWith(errors.New("it was handled again")))
		must(t, again.Handle(t.Context(), &broker.Message{Queue: "q", ID: "\xff", Exchange: "e", RoutingKey: "r", Type: "any"}))

		// The first release refuses to start on any other number.
		if d.count("@schema WHERE version > 1") != 0 {
			t.Error("the migration shuts out an instance of the first release")
		}
	})
}

func TestWrongSchemaIsAnError(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.bare(outbox.Config{})
		if err := b.Relay(t.Context(), &sink{}); !errors.Is(err, outbox.ErrSchema) || !strings.Contains(err.Error(), "Migrate") {
			t.Errorf("with no tables: %v", err)
		}
		must(t, b.Migrate(t.Context()))
		d.exec("INSERT INTO @schema VALUES (99)")
		for _, err := range []error{b.Migrate(t.Context()), b.Relay(t.Context(), &sink{})} {
			if !errors.Is(err, outbox.ErrSchema) || !strings.Contains(err.Error(), "version 99") {
				t.Errorf("with newer tables: %v", err)
			}
		}
	})
}

func TestSQLiteMustWaitForItsLock(t *testing.T) {
	d := open(t, outbox.SQLite).connect(":memory:")
	if err := d.bare(outbox.Config{}).Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), "busy_timeout") {
		t.Errorf("got %v", err)
	}
	d.SetMaxOpenConns(1)
	b, s := d.box(outbox.Config{}), &sink{}
	b.relay(s)
	b.commit(msg("a", "k"))
	b.await(outbox.Stats{})
	s.expect(t, "a")
}

func TestBadSettings(t *testing.T) {
	for want, c := range map[string]outbox.Config{
		"prefix":   {Prefix: "a; DROP"},
		"negative": {KeepSent: -1},
		"Lease":    {Lease: time.Millisecond},
		"dialect":  {},
	} {
		dialect := outbox.SQLite
		if want == "dialect" {
			dialect = "oracle"
		}
		if _, err := outbox.New(&sql.DB{}, dialect, c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
