package outbox

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
)

// A released file never changes: a new version is a new file. Its statements can
// be run twice, and the last records the version.
//
//go:embed schema
var schemaFiles embed.FS

const schemaVersion = 1

// ErrSchema means that the tables are missing, or of another version than this
// release uses.
var ErrSchema = errors.New("outbox: wrong schema")

// Migrations returns the SQL that [Outbox.Migrate] runs, for a migration tool of
// your own. Element i takes the schema from version i to i+1, and is the same in
// every release. The prefix is [Config.Prefix].
func Migrations(d Dialect, prefix string) ([]string, error) {
	s, err := newStore(nil, d, prefix)
	if err != nil {
		return nil, err
	}
	return s.migrations()
}

func (s *store) migrations() (scripts []string, err error) {
	for version := 1; version <= schemaVersion; version++ {
		script, err := schemaFiles.ReadFile(fmt.Sprintf("schema/%s.%d.sql", s.name, version))
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, s.sql(string(script)))
	}
	return scripts, nil
}

// Migrate creates the tables or brings them up to date. Several instances may
// call it at once, and it only reads if there is nothing to do.
func (o *Outbox) Migrate(ctx context.Context) error {
	s := o.store
	if err := s.check(ctx); !errors.Is(err, ErrSchema) {
		return err
	}
	version, err := s.version(ctx, s.db)
	if err == nil && version < schemaVersion {
		err = s.migrate(ctx, version)
	}
	if err != nil {
		return fmt.Errorf("outbox: migrating: %w", err)
	}
	return s.check(ctx)
}

func (s *store) migrate(ctx context.Context, from int) error {
	scripts, err := s.migrations()
	if err != nil {
		return err
	}
	exec, commit := s.db.ExecContext, func() error { return nil }
	if s.lockSchema != "" {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
		if _, err := tx.ExecContext(ctx, s.sql(s.lockSchema)); err != nil {
			return err
		}
		if from, err = s.version(ctx, tx); err != nil { // another may have gone first
			return err
		}
		exec, commit = tx.ExecContext, tx.Commit
	}
	for _, script := range scripts[min(from, len(scripts)):] {
		for statement := range strings.SplitAfterSeq(strings.TrimSpace(script), ";") {
			if statement == "" {
				continue
			}
			if _, err := exec(ctx, statement); err != nil {
				return err
			}
		}
	}
	return commit()
}

// version returns 0 if there are no tables.
func (s *store) version(ctx context.Context, q querier) (int, error) {
	if n, err := s.number(ctx, q, s.hasTable, s.sql("{schema}")); n == 0 {
		return 0, err
	}
	return s.number(ctx, q, "SELECT COALESCE(max(version), 0) FROM {schema}")
}

// errBusy is a setting with which the relay's writes would make the service's own fail.
var errBusy = errors.New("outbox: SQLite has no busy timeout, so a write fails whenever another is under way; " +
	"set one in the data source name, as in ?_pragma=busy_timeout(10000), or call SetMaxOpenConns(1)")

// check returns ErrSchema or errBusy if the database is unfit, and another error
// if it could not tell.
func (s *store) check(ctx context.Context) error {
	if s.busyTimeout != "" && s.db.Stats().MaxOpenConnections != 1 {
		if timeout, err := s.number(ctx, s.db, s.busyTimeout); err == nil && timeout == 0 {
			return errBusy
		}
	}
	switch version, err := s.version(ctx, s.db); {
	case err != nil:
		return fmt.Errorf("outbox: reading the schema version: %w", err)
	case version < schemaVersion:
		return fmt.Errorf("%w: %s is at version %d and must be at %d; call Migrate, or apply what `warren outbox schema` prints",
			ErrSchema, s.sql("{outbox}"), version, schemaVersion)
	case version > schemaVersion:
		return fmt.Errorf("%w: %s is at version %d, and this release knows only %d", ErrSchema, s.sql("{outbox}"), version, schemaVersion)
	}
	return nil
}

// unfit reports whether err comes of a database that waiting will not mend.
func unfit(err error) bool { return errors.Is(err, ErrSchema) || errors.Is(err, errBusy) }
