package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// batchSize is the most rows in one statement. SQLite takes no more parts in a UNION.
	batchSize = 500

	// queryTimeout ends the wait for a database that has gone silent.
	queryTimeout = 30 * time.Second
)

// store runs SQL on the tables. Its own writes are single statements, so a
// process that freezes holds no lock that another needs.
type store struct {
	*dialect
	name  Dialect
	db    *sql.DB
	marks *strings.Replacer
}

var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func newStore(db *sql.DB, name Dialect, prefix string) (*store, error) {
	d, prefix := dialects[name], cmp.Or(prefix, "warren")
	if d == nil {
		return nil, fmt.Errorf("outbox: unknown dialect %q; use %s, %s or %s", name, PostgreSQL, MySQL, SQLite)
	}
	if !validPrefix.MatchString(prefix) {
		return nil, fmt.Errorf("outbox: the prefix %q must be at most 40 of a-z, 0-9 and _, and not begin with a digit", prefix)
	}
	marks := []string{"{outbox}", prefix + "_outbox", "{inbox}", prefix + "_inbox", "{lease}", prefix + "_lease", "{schema}", prefix + "_schema"}
	tables := strings.NewReplacer(marks...)
	for pair := range slices.Chunk(d.words, 2) {
		marks = append(marks, pair[0], tables.Replace(pair[1]))
	}
	return &store{d, name, db, strings.NewReplacer(marks...)}, nil
}

// sql puts a query in the database's own words.
func (s *store) sql(query string) string {
	query = s.marks.Replace(query)
	if !s.numbered {
		return query
	}
	var out strings.Builder
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

// exec runs a statement, and returns how many rows it changed.
func (s *store) exec(ctx context.Context, query string, args ...any) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return affected(s.db.ExecContext(ctx, s.sql(query), args...))
}

func affected(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

// change runs a statement on the rows with these ids, a batch at a time. It must
// end in WHERE or AND.
func (s *store) change(ctx context.Context, ids []int64, query string, args ...any) (changed int, err error) {
	for batch := range slices.Chunk(ids, batchSize) {
		n, err := s.exec(ctx, query+" "+s.among(batch), args...)
		if changed += n; err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// read runs a query, and returns a T for each row. Its columns go to the fields
// that into returns.
func read[T any](ctx context.Context, s *store, into func(*T) []any, query string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	run := s.db.QueryContext
	if s.plan != "" {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return nil, err
		}
		defer tx.Commit() //nolint:errcheck // it wrote nothing, and monitors count a rollback as a failure
		if _, err := tx.ExecContext(ctx, s.plan); err != nil {
			return nil, err
		}
		run = tx.QueryContext
	}
	rows, err := run(ctx, s.sql(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var out []T
	for rows.Next() {
		out = append(out, *new(T))
		if err := rows.Scan(into(&out[len(out)-1])...); err != nil {
			return nil, err
		}
	}
	return out, rows.Err()
}

// column is the into of a query with one column.
func column[T any](v *T) []any { return []any{v} }

// querier is a database or a transaction.
type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// number runs a query that yields one.
func (s *store) number(ctx context.Context, q querier, query string, args ...any) (n int, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = q.QueryRowContext(ctx, s.sql(query), args...).Scan(&n)
	return n, err
}
