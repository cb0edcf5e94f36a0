// Command startup times a service's restart, from Dial to ready, next to its
// broker and at a distance, and prints how many round trips the difference is.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

var (
	roundTrip = flag.Duration("rtt", 20*time.Millisecond, "the round trip at a distance")
	most      = flag.Int("routes", 100, "the routes of the largest service")
)

func main() { rig.Main(run) }

func run(ctx context.Context, url string) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	distant, stop := rig.Distant(ctx, url, *roundTrip)
	defer stop()
	c := topology.Config{Queues: map[string]topology.Queue{}}
	defer func() { deleteQueues(url, c) }()
	fmt.Printf("%6s %8s %8s %8s %12s\n", "routes", "objects", "near", "distant", "round trips")
	for routes := 1; routes <= *most; routes *= 10 {
		for i := range routes {
			c.Queues[fmt.Sprint("bench.startup.", i)] = topology.Queue{}
		}
		start(ctx, url, c) // makes what is missing
		near, far, plan := median(ctx, url, c), median(ctx, distant, c), rig.Must(c.Resolve())
		fmt.Printf("%6d %8d %8v %8v %12d\n", routes, len(plan.Exchanges)+len(plan.Queues)+len(plan.Bindings),
			near.Round(time.Millisecond), far.Round(time.Millisecond), (far-near) / *roundTrip)
	}
}

func median(ctx context.Context, url string, c topology.Config) time.Duration {
	times := []time.Duration{start(ctx, url, c), start(ctx, url, c), start(ctx, url, c)}
	slices.Sort(times)
	return times[1]
}

// start runs a router until it is ready, and returns how long that took.
func start(ctx context.Context, url string, c topology.Config) time.Duration {
	began := time.Now()
	b := rig.Must(broker.Dial(ctx, url))
	defer b.Close()
	r := warren.NewRouter(b, c)
	for id := range c.Queues {
		r.HandleFunc(id, func(context.Context, *warren.Message) error { return nil })
	}
	var took time.Duration
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r.Go(func(context.Context) error {
		took = time.Since(began)
		stop()
		return nil
	})
	rig.Check(r.Run(ctx))
	return took
}

// deleteQueues leaves the delay ladder, which other queues may use.
func deleteQueues(url string, c topology.Config) {
	conn := rig.Must(amqp.Dial(url))
	defer conn.Close()
	ch := rig.Must(conn.Channel())
	for name := range c.Queues {
		for _, queue := range []string{name, name + ".dlq", "warren.delay.to." + name} {
			rig.Must(ch.QueueDelete(queue, false, false, false))
		}
	}
}
