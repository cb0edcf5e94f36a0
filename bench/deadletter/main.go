// Command deadletter measures a summary and a replay of many dead letters, side
// by side with the plain client's pipelined publishing of the same messages. It
// uses the RabbitMQ at $AMQP_URL or a throwaway one, and deletes the queues it makes.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/topology"
)

func main() {
	letters := flag.Int("n", 100_000, "dead letters")
	size := flag.Int("size", 1024, "bytes in a body")
	rig.Main(func(ctx context.Context, url string) { rig.Check(run(ctx, url, *letters, *size)) })
}

func run(ctx context.Context, url string, n, size int) error {
	work := "bench." + strings.ToLower(rand.Text()[:8])
	b, err := broker.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer b.Close()
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	q := deadletter.Queue{Broker: b, Name: work + ".dlq"}
	defer func() {
		_, _ = ch.QueueDelete(work, false, false, false)
		_, _ = ch.QueueDelete(q.Name, false, false, false)
	}()
	if err := topology.Declare(ctx, b, topology.Config{Queues: map[string]topology.Queue{work: {Delays: new(false)}}}); err != nil {
		return err
	}

	replay := func(f deadletter.Filter) func() (int, error) {
		return func() (int, error) {
			report, err := q.Replay(ctx, f, deadletter.ReplayOptions{})
			return report.Replayed, err
		}
	}
	fill := func() (int, error) { return n, publish(ch, q.Name, work, n, make([]byte, size)) }
	var plain float64
	fmt.Printf("%-24s %8s %8s %9s %9s %10s\n", "", "letters", "seconds", "a second", "of plain", "live heap")
	for _, step := range []struct {
		name string
		want int
		do   func() (int, error)
	}{
		{"plain client, publish", n, fill},
		{"summary", n, func() (int, error) {
			s, err := q.Summarize(ctx, deadletter.Filter{})
			if err != nil {
				return 0, err
			}
			return s.Letters, nil
		}},
		{"replay of all", n, replay(deadletter.Filter{})},
		{"plain client, again", n, fill},
		{"replay of every other", n / 2, replay(deadletter.Filter{Type: "1"})},
	} {
		peak, began := rig.WatchHeap(), time.Now()
		got, err := step.do()
		took, heap := time.Since(began).Seconds(), peak()
		if err != nil || got != step.want {
			return errors.Join(fmt.Errorf("%s: %d letters, want %d", step.name, got, step.want), err)
		}
		rate := float64(got) / took
		if strings.HasPrefix(step.name, "plain") {
			plain = rate
		}
		fmt.Printf("%-24s %8d %8.1f %9.0f %9.2f %7d MB\n", step.name, got, took, rate, rate/plain, heap/1e6)
	}
	sent, err := b.InspectQueue(ctx, work)
	left, err2 := b.InspectQueue(ctx, q.Name)
	if sent.Messages != n+n/2 || left.Messages != n-n/2 {
		return errors.Join(fmt.Errorf("%d messages arrived and %d are left, want %d and %d", sent.Messages, left.Messages, n+n/2, n-n/2), err, err2)
	}
	return nil
}

// publish sends n dead letters without waiting between them, and then awaits the confirms.
func publish(ch *amqp.Channel, dlq, origin string, n int, body []byte) (err error) {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	confirms := make([]*amqp.DeferredConfirmation, n)
	for i := range confirms {
		id := strconv.Itoa(i)
		confirms[i], err = ch.PublishWithDeferredConfirm("", dlq, true, false, amqp.Publishing{
			MessageId: id, Type: strconv.Itoa(i % 2), DeliveryMode: amqp.Persistent, Body: body,
			Headers: amqp.Table{
				broker.HeaderOriginalQueue: origin, broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.new",
				broker.HeaderException: "charging order " + id + ": the gateway timed out", broker.HeaderFailedAttempts: int64(5),
			},
		})
		if err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			return errors.New("a publish was not confirmed")
		}
	}
	return nil
}
