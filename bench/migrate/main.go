// Command migrate measures the migration of a full queue from classic to quorum,
// side by side with the plain client's pipelined publishing of the same messages
// to a quorum queue. It uses the RabbitMQ at $AMQP_URL or a throwaway one, and
// deletes the queues it makes.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

func main() {
	n := flag.Int("n", 100_000, "messages")
	size := flag.Int("size", 100, "bytes in a body")
	rig.Main(func(ctx context.Context, url string) { run(ctx, url, *n, *size) })
}

func run(ctx context.Context, url string, n, size int) {
	name := "bench." + strings.ToLower(rand.Text()[:8])
	config := func(kind topology.QueueType) topology.Config {
		return topology.Config{Queues: map[string]topology.Queue{name: {Type: kind, DeadLetter: new(false), Delays: new(false)}}}
	}
	b := rig.Must(broker.Dial(ctx, url))
	defer b.Close()
	defer func() { rig.Check(b.DeleteQueue(context.WithoutCancel(ctx), name)) }()

	rig.Check(topology.Declare(ctx, b, config(topology.Quorum)))
	plain := fill(ctx, url, name, n, size)
	rig.Check(b.DeleteQueue(ctx, name))
	rig.Check(topology.Declare(ctx, b, config(topology.Classic)))
	fill(ctx, url, name, n, size)

	runtime.GC()
	heap, peak := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
	spent, step, since := map[string]time.Duration{}, "", time.Now()
	start := since
	rig.Must(migrate.Run(ctx, b, config(topology.Quorum), migrate.Options{OnlyListedBindings: true, Progress: func(p migrate.Progress) {
		metrics.Read(heap)
		peak = max(peak, heap[0].Value.Uint64())
		if p.Step == step && p.Done > 0 {
			spent[step] += time.Since(since)
		}
		step, since = p.Step, time.Now()
	}}))
	took := time.Since(start)
	if left := rig.Must(b.InspectQueue(ctx, name)).Messages; left != n {
		rig.Check(fmt.Errorf("the new queue has %d messages of %d", left, n))
	}

	rate := func(d time.Duration) float64 { return float64(n) / d.Seconds() }
	fmt.Printf("%d messages of %d bytes, RabbitMQ %s\n", n, size, b.Status().Version)
	fmt.Printf("plain client, publishing once  %8.0f/s\n", rate(plain))
	for _, step := range []string{"moving messages aside", "moving messages back"} {
		fmt.Printf("%-30s %8.0f/s  %.2f of plain\n", step, rate(spent[step]), plain.Seconds()/spent[step].Seconds())
	}
	fmt.Printf("%-30s %8.0f/s  %.1f s, at most %.1f MB of live heap\n", "the whole migration", rate(took), took.Seconds(), float64(peak)/1e6)
}

// fill publishes with up to 1,000 messages unconfirmed, and returns how long that took.
func fill(ctx context.Context, url, queue string, n, size int) time.Duration {
	conn := rig.Must(amqp.Dial(url))
	defer conn.Close()
	ch := rig.Must(conn.Channel())
	rig.Check(ch.Confirm(false))
	body, unconfirmed, start := make([]byte, size), make([]*amqp.DeferredConfirmation, 1000), time.Now()
	for i := range n + len(unconfirmed) {
		slot := &unconfirmed[i%len(unconfirmed)]
		if *slot != nil && !(*slot).Wait() {
			rig.Check(fmt.Errorf("message %d was refused", i-len(unconfirmed)))
		}
		if i < n {
			*slot = rig.Must(ch.PublishWithDeferredConfirmWithContext(ctx, "", queue, true, false,
				amqp.Publishing{MessageId: strconv.Itoa(i), DeliveryMode: amqp.Persistent, Body: body}))
		}
	}
	return time.Since(start)
}
