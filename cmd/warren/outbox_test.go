package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/outbox"
)

// expectOutbox runs "warren outbox ..." and returns all that it wrote.
func expectOutbox(t *testing.T, args string, code int, want string) string {
	t.Helper()
	var out strings.Builder
	a := &app{stdin: strings.NewReader(""), stdout: &out, stderr: &out}
	if got := a.run(t.Context(), strings.Fields("outbox "+args)); got != code || !strings.Contains(out.String(), want) {
		t.Errorf("%s: exit code %d, want %d and %q in:\n%s", args, got, code, want, &out)
	}
	return out.String()
}

func TestOutboxCommands(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"sqlite": func(t *testing.T) string {
			path := filepath.Join(t.TempDir(), "my shop.db")
			rabbittest.Must(t, os.WriteFile(path, nil, 0o600))
			return "sqlite:" + path
		},
		"postgresql": func(t *testing.T) string {
			rabbittest.URL(t)
			var server servers.PostgreSQL
			t.Cleanup(server.Remove)
			rabbittest.MustStart(t, server.Start(t.Context()))
			return server.URL("postgres")
		},
		"mariadb": func(t *testing.T) string {
			rabbittest.URL(t)
			var server servers.MariaDB
			t.Cleanup(server.Remove)
			rabbittest.MustStart(t, server.Start(t.Context()))
			db, err := sql.Open("mysql", server.DSN(""))
			rabbittest.Must(t, err)
			defer db.Close()
			_, err = db.Exec("CREATE DATABASE shop")
			rabbittest.Must(t, err)
			return fmt.Sprintf("MariaDB://root@127.0.0.1:%d/shop?timeout=5s", server.Port)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("DATABASE_URL", start(t))
			expectOutbox(t, "status", exitFailed, "warren_outbox")
			expectOutbox(t, "migrate", 0, "up to date")
			expectOutbox(t, "failed --json", 0, "[]")
			expectOutbox(t, "resend --all", exitAttention, "no message has failed")
			failInOutbox(t, 4)

			expectOutbox(t, "status --json", 0, `"failed": 4`)
			expectOutbox(t, "failed", 0, `invalid message: \x1b[2J`)
			expectOutbox(t, "retrying --json", 0, "[]")
			expectOutbox(t, "failed --limit 1", 0, "There are more")
			expectOutbox(t, "resend 1 1", 0, "1 resent")
			expectOutbox(t, "resend 1 2", exitAttention, "1 of the rows are not failed")
			expectOutbox(t, "discard 3", exitUsage, "--yes")
			expectOutbox(t, "discard 3 --yes", 0, "1 discarded")
			expectOutbox(t, "resend --all --json", 0, `"resent": 1`)
			expectOutbox(t, "status --json", 0, `"pending": 3`)
		})
	}
}

// failInOutbox has a relay give up on n messages.
func failInOutbox(t *testing.T, n int) {
	db, dialect, err := openDatabase(os.Getenv("DATABASE_URL"))
	rabbittest.Must(t, err)
	defer db.Close()
	box, err := outbox.New(db, dialect, outbox.Config{Logger: rabbittest.Logger(t)})
	rabbittest.Must(t, err)
	tx, err := db.Begin()
	rabbittest.Must(t, err)
	for range n {
		rabbittest.Must(t, box.Publish(box.WithTx(t.Context(), tx), &broker.Message{}))
	}
	rabbittest.Must(t, tx.Commit())
	ctx, stop := context.WithCancel(t.Context())
	rabbittest.Must(t, box.Relay(ctx, broker.PublisherFunc(func(context.Context, ...*broker.Message) error {
		stop()
		return fmt.Errorf("%w: \x1b[2J", broker.ErrInvalid)
	})))
}

func TestOutboxUsage(t *testing.T) {
	expectOutbox(t, "schema Postgres --prefix shop", 0, "CREATE TABLE IF NOT EXISTS shop_outbox")
	expectOutbox(t, "schema mysql --from 1", 0, "version 2\n\nALTER TABLE")
	expectOutbox(t, "schema mysql --from 2 --json", 0, "[]")
	expectOutbox(t, "schema mysql --from 9", exitUsage, "newest version")
	expectOutbox(t, "schema oracle", exitUsage, "unknown dialect")
	expectOutbox(t, "resend", exitUsage, "--all")
	expectOutbox(t, "resend 1 --all", exitUsage, "--all")
	expectOutbox(t, "discard order-7", exitUsage, "ROW column")

	for _, address := range []string{
		"", "u:hunter2@tcp(127.0.0.1)/db", "postgres://u:hunter2%@127.0.0.1/db", "mysql://u:hunter2/x@127.0.0.1/db",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=maybe", "mysql://u:hunter2@127.0.0.1/db?timeout=soon",
	} {
		t.Setenv("DATABASE_URL", address)
		if out := expectOutbox(t, "status", exitUsage, "DATABASE_URL"); strings.Contains(out, "hunter2") {
			t.Errorf("the password is in %q", out)
		}
	}
	t.Setenv("DATABASE_URL", "sqlite:"+filepath.Join(t.TempDir(), "missing.db"))
	expectOutbox(t, "status", exitFailed, "missing.db")
}
