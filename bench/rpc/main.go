// Command rpc measures calls a second, with many callers at once, for package rpc,
// a hand-written amqp091 loop, and Watermill's request-reply. Caller and server
// have their own connections, and requests and replies are small JSON objects.
// The cases take turns, and it prints medians.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/bench/internal/rig"
)

var (
	only      = flag.String("run", "", "run only the cases whose name matches this `pattern`")
	rounds    = flag.Int("rounds", 3, "turns for each case")
	callers   = flag.Int("callers", 64, "calls at once, and the server's concurrency")
	duration  = flag.Duration("time", 5*time.Second, "how long each turn is timed, after a fifth as long to warm up")
	queueType = flag.String("queue", "quorum", "the `type` of the request queue")
)

type (
	question struct{ N int }
	answer   struct{ Doubled int }
)

func double(_ context.Context, q question) (answer, error) { return answer{2 * q.N}, nil }

// callFunc makes one call. The questions of one caller are equal modulo the number of callers.
type callFunc func(ctx context.Context, q question) (answer, error)

// contender starts a server on queue, which exists, and a client for it.
type contender struct {
	name  string
	start func(ctx context.Context, url, queue string) (call callFunc, stop func())
}

func (c contender) String() string { return c.name }

func main() { rig.Main(run) }

func run(ctx context.Context, url string) {
	wanted := regexp.MustCompile(*only)
	cases := slices.DeleteFunc([]contender{
		{"amqp091, no confirms", plain{}.start},
		{"amqp091, with confirms", plain{confirms: true}.start},
		{"watermill, a reply queue for each caller", watermillWith(queuePerCaller)},
		{"watermill, one reply subscription shared by hand", watermillWith(sharedSubscription)},
		{"warren", startWarren},
	}, func(c contender) bool { return !wanted.MatchString(c.name) })

	rig.Compare(cases, *rounds, "calls/s", func(c contender) float64 { return measure(ctx, url, c) })
}

// measure returns the rate of calls that got the right answer. Any other ends the benchmark.
func measure(ctx context.Context, url string, c contender) float64 {
	conn := rig.Must(amqp.Dial(url))
	defer conn.Close()
	ch, queue := rig.Must(conn.Channel()), "bench.rpc."+rand.Text()[:8]
	rig.Must(ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": *queueType}))
	defer ch.QueueDelete(queue, false, false, false) //nolint:errcheck // only tidying

	call, stop := c.start(ctx, url, queue)
	defer stop()
	var answered atomic.Int64
	var over atomic.Bool
	var group errgroup.Group
	for caller := range *callers {
		group.Go(func() error {
			for n := caller; !over.Load(); n += *callers {
				ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
				got, err := call(ctx, question{n})
				if cancel(); err != nil || got.Doubled != 2*n {
					return fmt.Errorf("%s: call %d got %d: %w", c.name, n, got.Doubled, err)
				}
				answered.Add(1)
			}
			return nil
		})
	}
	time.Sleep(*duration / 5)
	start, before := time.Now(), answered.Load()
	time.Sleep(*duration)
	rate := float64(answered.Load()-before) / time.Since(start).Seconds()
	over.Store(true)
	rig.Check(group.Wait())
	return rate
}
