package deadletter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx, b := context.Background(), memory.New()
	defer b.Close()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	check(topology.Declare(ctx, b, topology.Config{Queues: map[string]topology.Queue{"billing": {}}}))
	for _, cause := range []string{"order 7: gateway timeout", "card declined", "order 9: gateway timeout"} {
		check(b.Publish(ctx, &broker.Message{RoutingKey: "billing.dlq", Headers: map[string]any{
			broker.HeaderOriginalQueue: "billing", broker.HeaderException: cause,
		}}))
	}

	q := deadletter.Queue{Broker: b, Name: "billing.dlq"}
	summary, err := q.Summarize(ctx, deadletter.Filter{})
	check(err)
	for _, g := range summary.Groups {
		fmt.Println(g.Count, g.Cause)
	}
	report, err := q.Replay(ctx, deadletter.Filter{Cause: "timeout"}, deadletter.ReplayOptions{})
	check(err)
	fmt.Println("replayed", report.Replayed)
	// Output:
	// 2 order #: gateway timeout
	// 1 card declined
	// replayed 2
}
