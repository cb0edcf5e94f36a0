package outbox

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	PostgreSQL Dialect = "postgresql"

	// MySQL is MySQL from 8.0 and MariaDB from 10.6.
	MySQL Dialect = "mysql"

	// SQLite has one writer at a time. A handler under [Outbox.Deduplicate] is that
	// writer until it returns, so other writes wait for it, and fail with SQLITE_BUSY
	// if it outlasts their busy timeout. With SetMaxOpenConns(1), those of the same
	// process wait for as long as it takes.
	SQLite Dialect = "sqlite"
)

// scheduledCondition is true of a row that has a delay and has not been activated.
const scheduledCondition = "due_at > created_at AND attempts = 0 AND status NOT IN ('held', 'sent', 'failed')"

// dialect is all that differs between databases.
//
// An outbox goes from empty to a million rows and back faster than statistics
// follow, so no plan is left to them: queries name their index where they can.
type dialect struct {
	// words replace the marks in a query. Times are the database's, in UTC.
	//
	//	{now}          the time
	//	{later}        the time plus an argument, in microseconds
	//	{by NAME}      after the outbox table: read it through this index
	//	{inbox by NAME}  the same for the inbox table
	//	{delete NAME}  the start of a DELETE that finds its rows by primary key
	//	{insert} and {if new} enclose an INSERT that skips a row that exists
	//	{key} and {unsent}  the column of the index by key, and the condition for a row in its key's order
	//	{first of k.name}   the condition and order that read one key's rows through it
	words []string

	clock      string // stands for {clock}, the source of {now} and {later}
	fixedClock string // formats a time to stand for it

	micros   string // formats a time as microseconds since 1970
	hasTable string // counts the tables that its argument names
	numbered bool   // arguments are $1, $2 and not ?

	// firstOfKeys is the query for the first want[key] unsent rows of each key.
	firstOfKeys func(want map[string]int) (query string, args []any)

	preferIndexes string // begins a transaction that reads
	lockSchema    string // lets one migration run at a time, in a transaction; without it each statement stands alone
	skipLocked    string // ends a SELECT that locks the rows that nobody else has locked
	maxPacket     string // reads the size of the largest statement, if a message can exceed that
	locksGaps     bool   // a write through a secondary index would keep others from inserting
	busyTimeout   string // reads how long a writer waits for another, if that can be zero
	arrays        bool   // a list of ids can be one value

	fewestLocks sql.IsolationLevel // locks only the rows that a transaction changes
}

var dialects = map[Dialect]*dialect{
	PostgreSQL: {
		words: []string{
			"{now}", "{clock}",
			"{later}", "({clock} + ?::bigint * interval '1 microsecond')",
			"{by id}", "", "{by time}", "", "{by key}", "", "{by failed}", "", "{by message}", "",
			"{inbox by id}", "", "{inbox by time}", "",
			"{delete outbox}", "DELETE FROM {outbox}", "{delete inbox}", "DELETE FROM {inbox}",
			"{insert}", "INSERT", "{if new}", "ON CONFLICT DO NOTHING",
			"{key}", "ordering_key", "{unsent}", "status <> 'sent' AND ordering_key IS NOT NULL AND NOT ({scheduled})",
			// With = in place of BETWEEN, the primary key would give the order too,
			// and be chosen for a key that has most of the rows.
			"{first of k.name}", "ordering_key BETWEEN k.name AND k.name ORDER BY ordering_key, id",
		},
		clock:      "statement_timestamp()",
		fixedClock: "'%s+00'::timestamptz",
		micros:     "(extract(epoch FROM %s) * 1000000)::bigint",
		hasTable:   "SELECT count(*) FROM pg_class WHERE relname = ?::text AND pg_table_is_visible(oid)",
		numbered:   true,
		arrays:     true,
		firstOfKeys: func(want map[string]int) (string, []any) {
			limits, _ := json.Marshal(want) // text and numbers
			return `SELECT k.name, r.id, r.status FROM json_each_text(?::text::json) k (name, n), LATERAL (
				SELECT id, status FROM {outbox} WHERE {unsent} AND {first of k.name} LIMIT k.n::integer) r`, []any{string(limits)}
		},
		// There are no index hints, and a plan made for a small table is cached.
		preferIndexes: `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
			set_config('enable_sort', 'off', true), set_config('jit', 'off', true)`,
		lockSchema:  "SELECT pg_advisory_xact_lock(hashtext('{schema}'))",
		skipLocked:  " FOR UPDATE SKIP LOCKED",
		fewestLocks: sql.LevelReadCommitted,
	},
	MySQL: {
		// A write that scanned would also wait for every uncommitted row it met.
		words: []string{
			"{now}", "{clock}",
			"{later}", "({clock} + INTERVAL ? MICROSECOND)",
			"{by id}", "FORCE INDEX (PRIMARY)", "{by time}", "FORCE INDEX ({outbox}_by_time)",
			"{by key}", "FORCE INDEX ({outbox}_by_key)", "{by failed}", "FORCE INDEX ({outbox}_by_failed)",
			"{by message}", "FORCE INDEX ({outbox}_by_message)",
			"{inbox by id}", "FORCE INDEX (PRIMARY)", "{inbox by time}", "FORCE INDEX ({inbox}_by_time)",
			"{delete outbox}", "DELETE {outbox} FROM {outbox} FORCE INDEX (PRIMARY)",
			"{delete inbox}", "DELETE {inbox} FROM {inbox} FORCE INDEX (PRIMARY)",
			"{insert}", "INSERT IGNORE", "{if new}", "",
			"{key}", "unsent_key", "{unsent}", "unsent_key IS NOT NULL AND NOT ({scheduled})",
			"{first of k.name}", "unsent_key = k.name ORDER BY id",
		},
		clock:       "UTC_TIMESTAMP(6)",
		fixedClock:  "CAST('%s' AS datetime(6))",
		micros:      "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', %s)",
		hasTable:    "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?",
		firstOfKeys: union("(%s)"),
		skipLocked:  " FOR UPDATE SKIP LOCKED",
		fewestLocks: sql.LevelReadCommitted,
		maxPacket:   "SELECT @@max_allowed_packet",
		locksGaps:   true,
	},
	SQLite: {
		words: []string{
			"{now}", "strftime('%Y-%m-%d %H:%M:%f', {clock})",
			// The clock is in whole milliseconds, so a wait is rounded up past the next.
			"{later}", "strftime('%Y-%m-%d %H:%M:%f', {clock}, (SELECT printf('%.3f seconds', (n + (n > 0) * 1500) / 1e6) FROM (SELECT ? AS n)))",
			// A primary key cannot be named here, so ids have an index of their own.
			"{by id}", "INDEXED BY {outbox}_by_id", "{by time}", "INDEXED BY {outbox}_by_time",
			"{by key}", "INDEXED BY {outbox}_by_key", "{by failed}", "INDEXED BY {outbox}_by_failed",
			"{by message}", "INDEXED BY {outbox}_by_message",
			"{inbox by id}", "INDEXED BY {inbox}_by_id", "{inbox by time}", "INDEXED BY {inbox}_by_time",
			"{delete outbox}", "DELETE FROM {outbox} INDEXED BY {outbox}_by_id",
			"{delete inbox}", "DELETE FROM {inbox} INDEXED BY {inbox}_by_id",
			"{insert}", "INSERT", "{if new}", "ON CONFLICT DO NOTHING",
			"{key}", "ordering_key", "{unsent}", "status <> 'sent' AND ordering_key IS NOT NULL AND NOT ({scheduled})",
			"{first of k.name}", "ordering_key = k.name ORDER BY id",
		},
		clock:       "'now'",
		fixedClock:  "'%s'",
		micros:      "CAST(round((julianday(%s) - 2440587.5) * 86400000) AS integer) * 1000",
		hasTable:    "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = ?",
		firstOfKeys: union("SELECT * FROM (%s)"),
		busyTimeout: "PRAGMA busy_timeout",
	},
}

// union is a firstOfKeys with a query for each key, which enclose makes fit for a UNION.
func union(enclose string) func(map[string]int) (string, []any) {
	return func(want map[string]int) (string, []any) {
		const ofKey = "SELECT ordering_key, id, status FROM {outbox} {by key} WHERE {unsent} AND {key} = ? ORDER BY id LIMIT "
		var parts []string
		var args []any
		for key, n := range want {
			parts, args = append(parts, fmt.Sprintf(enclose, ofKey+strconv.Itoa(n))), append(args, key)
		}
		return strings.Join(parts, " UNION ALL "), args
	}
}

// asMicros is the SQL for a time as microseconds since 1970.
func (d *dialect) asMicros(time string) string { return fmt.Sprintf(d.micros, time) }

// among is the condition that a row has one of ids. They are part of the text,
// so the statement is planned for the table as it is now.
func (d *dialect) among(ids []int64) string {
	if d.arrays {
		return "id = ANY('{" + list(ids) + "}')"
	}
	return "id IN (" + list(ids) + ")"
}

// amongArgument is among for a statement that drivers prepare and cache.
func (d *dialect) amongArgument(ids []int64) (string, []any) {
	if d.arrays {
		return "id = ANY(?::text::bigint[])", []any{"{" + list(ids) + "}"}
	}
	return d.among(ids), nil
}

func list(ids []int64) string {
	var out []byte
	for i, id := range ids {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendInt(out, id, 10)
	}
	return string(out)
}
