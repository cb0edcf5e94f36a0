// Command console measures the console on a large dead-letter queue: how soon a look
// shows causes, and how long each click takes after that, beside one plain reading
// of the queue. It uses the RabbitMQ at $AMQP_URL or a throwaway one, and deletes
// the queues it makes. A million letters need about 3 GB in the temporary folder.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/topology"
)

const rounds = 5

func main() {
	letters := flag.Int("n", 1_000_000, "dead letters")
	size := flag.Int("size", 1024, "bytes in a body")
	rig.Main(func(ctx context.Context, url string) { run(ctx, url, *letters, *size) })
}

func run(ctx context.Context, url string, n, size int) {
	work := "bench." + strings.ToLower(rand.Text()[:8])
	b := rig.Must(broker.Dial(ctx, url))
	defer b.Close()
	plan := rig.Must(topology.Config{Queues: map[string]topology.Queue{work: {Delays: new(false)}}}.Resolve())
	rig.Check(plan.Declare(ctx, b))
	defer deleteQueues(url, work, work+".dlq")
	fill(ctx, b, work, n, size)

	server := console.New(b, plan)
	defer server.Close()
	page := consoleclient.Client{Console: server, Queue: work + ".dlq"}
	peak, began := rig.WatchHeap(), time.Now()
	rig.Check(page.StartLook(ctx))
	_, _, err := page.Await(ctx, func(_ consoleclient.Overview, q consoleclient.Queue) bool {
		return q.Snapshot != nil && len(rig.Must(page.Find(ctx)).Groups) > 0
	})
	rig.Check(err)
	firstCauses := time.Since(began)
	rig.Check(page.Look(ctx)) // it joins the look that is under way
	wholeLook := time.Since(began)

	// click returns the times of a request, which must select so many letters.
	click := func(request func(round int) (want int, params []string)) (times []time.Duration) {
		for round := range rounds {
			want, params := request(round)
			began := time.Now()
			if got := rig.Must(page.Find(ctx, params...)).Selected; got != want {
				rig.Check(fmt.Errorf("%v selects %d letters, want %d", params, got, want))
			}
			times = append(times, time.Since(began))
		}
		return times
	}
	groups := rig.Must(page.Find(ctx)).Groups
	paging := click(func(round int) (int, []string) { return n, []string{"offset", strconv.Itoa(n / rounds * round)} })
	choosing := click(func(round int) (int, []string) { return groups[round].Count, []string{"cause", groups[round].ID} })
	searching := click(func(round int) (int, []string) { return 1, []string{"search", fmt.Sprintf(`"ORDER": %d,`, n-1-round)} })
	missing := click(func(round int) (int, []string) { return 0, []string{"search", fmt.Sprint("e nowhere ", round)} })
	heap := peak()

	began = time.Now()
	rig.Must(deadletter.Queue{Broker: b, Name: page.Queue}.Summarize(ctx, deadletter.Filter{}))
	plain := time.Since(began)

	fmt.Printf("%d letters of %d bytes; peak live heap %d MB\n%-24s %10s %10s %14s\n", n, size, heap/1e6, "", "median", "slowest", "of one reading")
	row := func(name string, times ...time.Duration) {
		slices.Sort(times)
		median := times[len(times)/2]
		fmt.Printf("%-24s %10v %10v %14.4f\n", name, median.Round(time.Millisecond), slices.Max(times).Round(time.Millisecond), median.Seconds()/plain.Seconds())
	}
	row("one reading (dlq list)", plain)
	row("first causes", firstCauses)
	row("whole look", wholeLook)
	row("a page", paging...)
	row("a cause", choosing...)
	row("search, one match", searching...)
	row("search, no match", missing...)
}

// fill adds n letters of eight common causes, and one in a hundred with a cause of its own.
func fill(ctx context.Context, b broker.Broker, work string, n, size int) {
	item := `{"sku":"Widget-204","quantity":3,"note":"Leave at the door"},`
	items := strings.Repeat(item, size/len(item)+1)
	var batch []*broker.Message
	for i := range n {
		cause := fmt.Sprintf("charging order %d: payment gateway: status %d", i, 500+i%8)
		if i%100 == 99 {
			cause = fmt.Sprint("the warehouse answered with code ", i)
		}
		body := fmt.Appendf(nil, `{"order":%d,"items":[%s`, i, items)
		batch = append(batch, &broker.Message{
			RoutingKey: work + ".dlq", Type: "OrderPlaced", ContentType: "application/json", Body: body[:max(size, 32)],
			Timestamp: time.Now().Add(time.Duration(i-n) * 10 * time.Millisecond),
			Headers: map[string]any{
				broker.HeaderOriginalQueue: work, broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.placed",
				broker.HeaderException: cause, broker.HeaderFailedAttempts: 5,
			},
		})
		if len(batch) == 5000 || i == n-1 {
			rig.Check(b.Publish(ctx, batch...))
			batch = nil
		}
	}
}

func deleteQueues(url string, names ...string) {
	conn := rig.Must(amqp.Dial(url))
	defer conn.Close()
	ch := rig.Must(conn.Channel())
	for _, name := range names {
		rig.Must(ch.QueueDelete(name, false, false, false))
	}
}
