package page

import (
	"time"

	"github.com/warren/warren/topology"
)

var config = topology.Config{
	DefaultQueue: topology.Queue{MaxLength: 1_000_000},
	Exchanges:    map[string]topology.Exchange{"orders": {}},
	Queues: map[string]topology.Queue{
		"billing": {Name: "shop.billing", TTL: 24 * time.Hour},
		"audit":   {Type: topology.Classic, DeadLetter: new(false)},
	},
	Bindings: map[string]topology.Binding{
		"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.placed"},
		"all": {Exchange: "orders", Queue: "audit", RoutingKey: "#"},
	},
}

var later = map[string]topology.Queue{
	"in-an-hour": {TTL: time.Hour, DeadLetterTo: topology.DeadLetterTarget{Queue: "work"}},
	"work":       {},
}

var legacy = topology.Queue{External: new(true), DeadLetterTo: topology.DeadLetterTarget{Queue: "legacy-failed"}}
