// Command flood measures how long a one-second retry takes on a quiet queue while
// every message of another queue fails, since both wait in the same delay queues.
// It uses the RabbitMQ at $AMQP_URL or a throwaway one, and deletes the queues it makes.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

var errDown = errors.New("down")

func main() {
	n := flag.Int("n", 100_000, "messages that fail")
	rig.Main(func(ctx context.Context, url string) { run(ctx, url, *n) })
}

func run(ctx context.Context, url string, n int) {
	prefix := "bench." + strings.ToLower(rand.Text()[:8])
	failing, quiet := prefix+".failing", prefix+".quiet"
	b := rig.Must(broker.Dial(ctx, url))
	defer b.Close()
	config := topology.Config{Queues: map[string]topology.Queue{failing: {}, quiet: {}}}
	rig.Check(topology.Declare(ctx, b, config))
	defer func() {
		for name := range config.Queues {
			for _, queue := range []string{ladder.ExitName(name), name + ".dlq", name} {
				rig.Check(b.DeleteQueue(context.WithoutCancel(ctx), queue))
			}
		}
	}()
	rig.Check(b.Publish(ctx, slices.Repeat([]*broker.Message{{RoutingKey: failing, Body: make([]byte, 256)}}, n)...))

	var retried atomic.Int64
	quietRetried := make(chan struct{}, 1)
	failOnce := func(succeeded func()) warren.HandlerFunc {
		return func(_ context.Context, m *warren.Message) error {
			if m.Attempt == 1 {
				return warren.RetryAfter(errDown, time.Second)
			}
			succeeded()
			return nil
		}
	}
	r := warren.NewRouter(b, config, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Handle(failing, failOnce(func() { retried.Add(1) }))
	r.Handle(quiet, failOnce(func() { quietRetried <- struct{}{} }))
	running, stop := context.WithCancel(ctx)
	r.Go(func(ctx context.Context) error {
		defer stop()
		var times []time.Duration
		start := time.Now()
		for retried.Load() < int64(n) {
			sent := time.Now()
			if err := b.Publish(ctx, &broker.Message{RoutingKey: quiet}); err != nil {
				return err
			}
			select {
			case <-quietRetried:
			case <-ctx.Done():
				return ctx.Err()
			}
			times = append(times, time.Since(sent))
		}
		slices.Sort(times)
		fmt.Printf("%d messages failed and were retried in %.1f s\nthe quiet queue's 1 s retry took %.2f s at the median and %.2f s at worst, of %d\n",
			n, time.Since(start).Seconds(), times[len(times)/2].Seconds(), slices.Max(times).Seconds(), len(times))
		return nil
	})
	rig.Check(r.Run(running))
}
