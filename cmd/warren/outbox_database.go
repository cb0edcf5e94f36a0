package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/spf13/cobra"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/warren/warren/outbox"
)

const databaseHelp = `The database is the one in $DATABASE_URL, in one of these forms:

  postgres://user:password@host/database
  mysql://user:password@host/database
  sqlite:path/to/file.db`

func dialectNamed(name string) outbox.Dialect {
	name = strings.ToLower(name)
	aliases := map[string]outbox.Dialect{"postgres": outbox.PostgreSQL, "mariadb": outbox.MySQL, "sqlite3": outbox.SQLite}
	return cmp.Or(aliases[name], outbox.Dialect(name))
}

// withOutbox returns a command's body, which connects for as long as f runs.
func (o *outboxApp) withOutbox(f func(context.Context, *outbox.Outbox) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		db, dialect, err := openDatabase(strings.TrimSpace(os.Getenv("DATABASE_URL")))
		if err != nil {
			return err
		}
		defer db.Close()
		box, err := outbox.New(db, dialect, outbox.Config{Prefix: o.prefix, Logger: o.logger()})
		if err != nil {
			return usageError("%w", err)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 10*time.Second)
		defer cancel()
		if err := db.PingContext(ctx); err != nil {
			return fmt.Errorf("connecting to the database: %w", err)
		}
		return f(cmd.Context(), box)
	}
}

// openDatabase passes on no parser's error, as those quote the password.
func openDatabase(address string) (*sql.DB, outbox.Dialect, error) {
	malformed := usageError("DATABASE_URL is unset or malformed; special characters in a password must be %%-escaped.\n%s", databaseHelp)
	scheme, rest, _ := strings.Cut(address, ":")
	dialect := dialectNamed(scheme)
	u, err := url.Parse(address)
	if dialect != outbox.SQLite && (err != nil || u.Opaque != "" || strings.Contains(u.Path+u.Fragment, "@")) {
		return nil, "", malformed
	}
	switch dialect {
	case outbox.PostgreSQL:
		config, err := pgx.ParseConfig(u.String())
		if err != nil {
			return nil, "", malformed
		}
		return stdlib.OpenDB(*config), dialect, nil
	case outbox.MySQL:
		config, err := mysql.ParseDSN("tcp(" + u.Host + ")/" + strings.TrimPrefix(u.EscapedPath(), "/") + "?" + u.Query().Encode())
		if err != nil {
			return nil, "", malformed
		}
		config.User = u.User.Username()
		config.Passwd, _ = u.User.Password()
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return nil, "", malformed
		}
		return sql.OpenDB(connector), dialect, nil
	case outbox.SQLite:
		path, _, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
		if _, err := os.Stat(path); err != nil { // opening it would make it
			return nil, "", fmt.Errorf("the SQLite database: %w", err)
		}
		db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")
		return db, dialect, err
	}
	return nil, "", malformed
}
