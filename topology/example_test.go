package topology_test

import (
	"fmt"
	"time"

	"github.com/warren/warren/topology"
)

func ExampleConfig_Resolve() {
	plan, err := topology.Config{
		Queues: map[string]topology.Queue{"billing": {TTL: time.Hour}},
	}.Resolve()
	if err != nil {
		fmt.Println(err)
		return
	}
	billing, _ := plan.Queue("billing")
	fmt.Println(billing.Type, billing.Arguments["x-message-ttl"], billing.DeadLetter.Queue)
	// Output: quorum 3600000 billing.dlq
}

func ExampleFieldError() {
	_, err := topology.Config{
		Queues:   map[string]topology.Queue{"billing": {MaxPriority: 300}},
		Bindings: map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing"}},
	}.Resolve()
	fmt.Println(err)
	// Output:
	// queue "billing": MaxPriority: 300 is not between 0 and 255
	// binding "new": Exchange: no exchange has the id "orders" (ids: none)
}
