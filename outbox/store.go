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

	"github.com/warren/warren/outbox/internal/database"
)

const (
	// batchSize is the most rows in one statement. SQLite takes no more parts in a UNION.
	batchSize = 500

	// queryTimeout ends the wait for a database that has gone silent.
	queryTimeout = 30 * time.Second
)

// store runs SQL on the tables. The relay's writes are single statements, so a
// process that freezes holds no lock that another must wait for. The one exception
// is activate, whose locks other relays pass over.
type store struct {
	*dialect
	name  Dialect
	db    database.DB
	marks *strings.Replacer
}

var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func newStore(db database.DB, name Dialect, prefix string) (*store, error) {
	d, prefix := dialects[name], cmp.Or(prefix, "warren")
	if d == nil {
		return nil, fmt.Errorf("outbox: unknown dialect %q; use %s, %s or %s", name, PostgreSQL, MySQL, SQLite)
	}
	if !validPrefix.MatchString(prefix) {
		return nil, fmt.Errorf("outbox: the prefix %q must be at most 40 of a-z, 0-9 and _, and not begin with a digit", prefix)
	}
	marks := []string{"{scheduled}", scheduledCondition}
	for _, table := range []string{"outbox", "inbox", "lease", "schema", "upgrades"} {
		marks = append(marks, "{"+table+"}", prefix+"_"+table)
	}
	common := strings.NewReplacer(marks...)
	for pair := range slices.Chunk(d.words, 2) {
		marks = append(marks, pair[0], common.Replace(pair[1]))
	}
	return &store{d, name, db, strings.NewReplacer(marks...)}, nil
}

// sql puts a query in the database's own words.
func (s *store) sql(query string) string {
	clock := s.clock
	if clockIsFake() {
		clock = fmt.Sprintf(s.fixedClock, time.Now().UTC().Format("2006-01-02 15:04:05.000000"))
	}
	query = strings.ReplaceAll(s.marks.Replace(query), "{clock}", clock)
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

// inTx runs f in a transaction, which it commits if f returns nil.
func (s *store) inTx(ctx context.Context, isolation sql.IsolationLevel, f func(database.Tx) error) error {
	tx, err := s.db.Begin(ctx, isolation)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// exec runs a statement, and returns how many rows it changed.
func (s *store) exec(ctx context.Context, query string, args ...any) (int, error) {
	return s.execIn(ctx, s.db, query, args...)
}

func (s *store) execIn(ctx context.Context, q database.Querier, query string, args ...any) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return q.Exec(ctx, s.sql(query), args...)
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
func read[T any](ctx context.Context, s *store, into func(*T) []any, query string, args ...any) (out []T, err error) {
	if s.preferIndexes == "" {
		return readIn(ctx, s, s.db, into, query, args...)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = s.inTx(ctx, sql.LevelDefault, func(tx database.Tx) (err error) {
		if _, err = tx.Exec(ctx, s.preferIndexes); err == nil {
			out, err = readIn(ctx, s, tx, into, query, args...)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return out, nil
}

// readIn is read on q, whose settings it leaves alone.
func readIn[T any](ctx context.Context, s *store, q database.Querier, into func(*T) []any, query string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var out []T
	err := q.Query(ctx, func() []any {
		out = append(out, *new(T))
		return into(&out[len(out)-1])
	}, s.sql(query), args...)
	if err != nil {
		return nil, err
	}
	return out, nil
}

// column is the into of a query with one column.
func column[T any](v *T) []any { return []any{v} }

// number runs a query that yields one number.
func (s *store) number(ctx context.Context, q database.Querier, query string, args ...any) (int, error) {
	numbers, err := readIn(ctx, s, q, column[int], query, args...)
	if len(numbers) == 0 {
		return 0, cmp.Or(err, sql.ErrNoRows)
	}
	return numbers[0], nil
}
