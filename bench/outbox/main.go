// Command outbox measures how fast Warren's relay and Watermill's forwarder drain
// a backlog from PostgreSQL into a quorum queue, both with confirms. They take
// turns, and it prints medians. It starts its own PostgreSQL, and its own
// RabbitMQ unless $AMQP_URL is set.
//
// To compare with another commit, run it there and here alternately, with
// -rounds 1 and the same -run.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/internal/servers"
)

var (
	only    = flag.String("run", "", "run only the cases whose name matches this `pattern`")
	rounds  = flag.Int("rounds", 3, "turns for each case")
	backlog = flag.Int("backlog", 50_000, "messages to drain; a tenth as many where they go one at a time")

	body = []byte(`{"text":"` + strings.Repeat("x", 245) + `"}`)
)

// lab is what the cases run in.
type lab struct {
	ctx                  context.Context
	amqpURL, databaseURL string
	db                   *sql.DB
}

// contender writes a backlog of n messages for queue. The function that it returns
// is timed, and sends them until its context ends.
type contender struct {
	name   string
	serial bool
	fill   func(queue string, n int) (drain func(context.Context))
}

func (c contender) String() string { return c.name }

func main() { rig.Main(run) }

func run(ctx context.Context, url string) {
	l := &lab{ctx: ctx, amqpURL: url}
	postgres := &servers.PostgreSQL{}
	defer postgres.Remove()
	rig.Check(postgres.Start(ctx))
	l.databaseURL = postgres.URL("postgres")
	l.db = rig.Must(sql.Open("pgx", l.databaseURL))
	defer l.db.Close()

	wanted := regexp.MustCompile(*only)
	cases := slices.DeleteFunc([]contender{
		{"watermill, offsets table", true, l.watermill(offsets, 1)},
		{"watermill, queue table", true, l.watermill(queueTable, 1)},
		{"watermill, 16 forwarders and tables", false, l.watermill(offsets, 16)},
		{"watermill, 64 forwarders and tables", false, l.watermill(offsets, 64)},
		{"warren", false, l.warren(onSQL, 0, 0)},
		{"warren, a million sent rows", false, l.warren(onSQL, 0, 1_000_000)},
		{"warren, 1000 keys", false, l.warren(onSQL, 1000, 0)},
		{"warren, 1000 keys, a million sent rows", false, l.warren(onSQL, 1000, 1_000_000)},
		{"warren, 64 keys", false, l.warren(onSQL, 64, 0)},
		{"warren, 1 key", true, l.warren(onSQL, 1, 0)},
		{"warren on pgx", false, l.warren(onPgx, 0, 0)},
		{"warren on pgx, 1 key", true, l.warren(onPgx, 1, 0)},
	}, func(c contender) bool { return !wanted.MatchString(c.name) })

	rig.Compare(cases, *rounds, "messages/s", l.measure)
}

// measure returns the rate at which the queue fills.
func (l *lab) measure(c contender) float64 {
	conn := rig.Must(amqp.Dial(l.amqpURL))
	defer conn.Close()
	ch, queue := rig.Must(conn.Channel()), "bench.outbox."+rand.Text()[:8]
	rig.Must(ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}))
	defer ch.QueueDelete(queue, false, false, false) //nolint:errcheck // only tidying
	depth := func() int { return rig.Must(ch.QueueDeclarePassive(queue, true, false, false, false, nil)).Messages }

	n := *backlog
	if c.serial {
		n /= 10
	}
	drain := c.fill(queue, n)
	l.exec("CHECKPOINT")

	ctx, stop := context.WithCancel(l.ctx)
	defer stop()
	start, done := time.Now(), make(chan any, 1)
	go func() {
		defer func() { done <- recover() }()
		drain(ctx)
	}()
	for depth() < n {
		select {
		case v := <-done:
			panic(fmt.Sprint(c.name, " ended early: ", v))
		case <-time.After(20 * time.Millisecond):
		}
	}
	took := time.Since(start)
	stop()
	if v := <-done; v != nil || depth() != n {
		panic(fmt.Sprintf("%s sent %d of %d: %v", c.name, depth(), n, v))
	}
	return float64(n) / took.Seconds()
}

func (l *lab) exec(query string) { rig.Must(l.db.ExecContext(l.ctx, query)) }
