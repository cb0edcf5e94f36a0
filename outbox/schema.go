package outbox

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren/outbox/internal/database"
)

// A released file never changes: a new version is a new file. Its last statement
// records the version: in {upgrades} if earlier releases can still use the tables,
// as they must during a rolling deploy, and in {schema} if they cannot.
//
//go:embed schema
var schemaFiles embed.FS

const schemaVersion = 2

// ErrSchema means that the tables are missing, not migrated, or changed by a later
// release in a way that this one cannot use.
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
// call it at once, and it only reads if there is nothing to do. Instances of the
// previous release go on working with the upgraded tables.
func (o *Outbox) Migrate(ctx context.Context) error {
	s := o.store
	if err := s.check(ctx); !errors.Is(err, ErrSchema) {
		return err
	}
	version, _, err := s.version(ctx, s.db)
	if err == nil && version < schemaVersion {
		err = s.migrate(ctx, version)
	}
	if err != nil {
		return fmt.Errorf("outbox: migrating: %w", err)
	}
	return s.check(ctx)
}

func (s *store) migrate(ctx context.Context, from int) error {
	if s.lockSchema == "" {
		return s.runMigrations(ctx, s.db, from)
	}
	return s.inTx(ctx, s.fewestLocks, func(tx database.Tx) error {
		if _, err := tx.Exec(ctx, s.sql(s.lockSchema)); err != nil {
			return err
		}
		from, _, err := s.version(ctx, tx) // another instance may have gone first
		if err != nil {
			return err
		}
		return s.runMigrations(ctx, tx, from)
	})
}

func (s *store) runMigrations(ctx context.Context, q database.Querier, from int) error {
	scripts, err := s.migrations()
	if err != nil {
		return err
	}
	for _, script := range scripts[min(from, len(scripts)):] {
		for statement := range strings.SplitAfterSeq(strings.TrimSpace(script), ";") {
			if statement == "" {
				continue
			}
			// Every statement must be safe to run twice. MySQL and SQLite have no
			// ADD COLUMN IF NOT EXISTS, and both answer the second run with these words.
			if _, err := q.Exec(ctx, statement); err != nil && !strings.Contains(strings.ToLower(err.Error()), "duplicate column name") {
				return err
			}
		}
	}
	return nil
}

// version returns the version of the tables, which is 0 if there are none, and the
// oldest version that a release may know and still use them.
func (s *store) version(ctx context.Context, q database.Querier) (version, oldestFit int, err error) {
	if oldestFit, err = s.versionIn(ctx, q, "{schema}"); oldestFit == 0 {
		return 0, 0, err
	}
	upgraded, err := s.versionIn(ctx, q, "{upgrades}")
	return max(oldestFit, upgraded), oldestFit, err
}

func (s *store) versionIn(ctx context.Context, q database.Querier, table string) (int, error) {
	if n, err := s.number(ctx, q, s.hasTable, s.sql(table)); n == 0 {
		return 0, err
	}
	return s.number(ctx, q, "SELECT COALESCE(max(version), 0) FROM "+table)
}

// errBusy is a setting with which the relay's writes would make the service's own fail.
var errBusy = errors.New("outbox: SQLite has no busy timeout, so a write fails whenever another is under way; " +
	"set one in the data source name, as in ?_pragma=busy_timeout(10000), or call SetMaxOpenConns(1)")

// check returns ErrSchema or errBusy if the database is unfit, and another error
// if it could not tell.
func (s *store) check(ctx context.Context) error {
	if s.busyTimeout != "" && s.db.MaxConns() != 1 {
		if timeout, err := s.number(ctx, s.db, s.busyTimeout); err == nil && timeout == 0 {
			return errBusy
		}
	}
	switch version, oldestFit, err := s.version(ctx, s.db); {
	case err != nil:
		return fmt.Errorf("outbox: reading the schema version: %w", err)
	case version < schemaVersion:
		return fmt.Errorf("%w: %s is at version %d and must be at %d; call Migrate, or apply what `warren outbox schema` prints",
			ErrSchema, s.sql("{outbox}"), version, schemaVersion)
	case oldestFit > schemaVersion:
		return fmt.Errorf("%w: %s is at version %d, and this release knows only %d", ErrSchema, s.sql("{outbox}"), version, schemaVersion)
	}
	return nil
}

// unfit reports whether err comes of a database that waiting will not mend.
func unfit(err error) bool { return errors.Is(err, ErrSchema) || errors.Is(err, errBusy) }
