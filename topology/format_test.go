package topology_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/internal/ladder"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// A broker refuses a declaration that differs from the one it has, and waiting
// messages carry their route. So testdata/format-1.txt must never change.
func TestStoredFormatIsUnchanged(t *testing.T) {
	p := resolve(t, topology.Config{
		Exchanges: exchanges{"orders": {}},
		Queues: queues{
			"billing": {},
			"bounded": {TTL: time.Minute, MaxLength: 10, MaxBytes: 1000, SingleActiveConsumer: new(true), DeadLetter: new(false)},
			"urgent":  {MaxPriority: 5},
		},
	})
	var got strings.Builder
	for _, e := range p.Exchanges {
		fmt.Fprintln(&got, "exchange", e.Name, e.Type, e.Durable, e.AutoDelete, e.Internal, e.Arguments)
	}
	for _, q := range p.Queues {
		accepted := maps.Clone(q.Arguments)
		maps.Copy(accepted, q.Former)
		maps.DeleteFunc(accepted, func(_ string, v any) bool { return v == nil })
		fmt.Fprintln(&got, "queue", q.Name, q.Durable, q.AutoDelete, q.Exclusive, accepted)
	}
	for _, b := range p.Bindings {
		fmt.Fprintf(&got, "binding %s %q %s\n", b.Exchange, b.RoutingKey, b.Queue+b.ToExchange)
	}
	for _, d := range []time.Duration{1, time.Second, 1001 * time.Millisecond, topology.MaxDelay} {
		exchange, key := ladder.Route("billing", d)
		fmt.Fprintln(&got, "delay", d, exchange, key)
	}
	want, err := os.ReadFile("testdata/format-1.txt")
	rt.Must(t, err)
	if got.String() != string(want) {
		t.Errorf("the stored format is now:\n%s", &got)
	}
}
