package topology_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

type (
	queues    = map[string]topology.Queue
	exchanges = map[string]topology.Exchange
	bindings  = map[string]topology.Binding
	args      = topology.Arguments
	target    = topology.DeadLetterTarget
)

func resolve(t *testing.T, c topology.Config) *topology.Plan {
	t.Helper()
	p, err := c.Resolve()
	rt.Must(t, err)
	return p
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// outline lists the objects of a plan, less the delay ladder.
func outline(p *topology.Plan) (lines []string) {
	add := func(role topology.Role, external bool, line string) {
		if external {
			line += " (external)"
		}
		if role != topology.RoleDelay {
			lines = append(lines, line)
		}
	}
	for _, e := range p.Exchanges {
		add(e.Role, e.External, fmt.Sprintf("%s exchange %s", e.Type, e.Name))
	}
	for _, q := range p.Queues {
		line := fmt.Sprintf("%s queue %s", q.Type, q.Name)
		if q.DeadLetter != nil {
			line += fmt.Sprintf(" dies to %s/%s", q.DeadLetter.Exchange, q.DeadLetter.RoutingKey)
		}
		add(q.Role, q.External, line)
	}
	for _, b := range p.Bindings {
		add(b.Role, b.External, fmt.Sprintf("%s/%s to %s", b.Exchange, b.RoutingKey, b.Queue+b.ToExchange))
	}
	return lines
}

func TestDeadLetterTargets(t *testing.T) {
	for name, tc := range map[string]struct {
		config topology.Config
		want   []string
	}{
		"default": {
			topology.Config{Queues: queues{"q": {}}},
			[]string{"direct exchange warren.dlx", "quorum queue q dies to warren.dlx/q.dlq", "quorum queue q.dlq", "warren.dlx/q.dlq to q.dlq"},
		},
		"off": {
			topology.Config{Queues: queues{"q": {DeadLetter: new(false)}}},
			[]string{"quorum queue q"},
		},
		"shared exchange, postfix and template": {
			topology.Config{Queues: queues{"q": {}}, DeadLetter: topology.DeadLetter{
				Exchange: topology.Exchange{Name: "dead", Type: topology.Topic}, Postfix: "-failed", Queue: topology.Queue{Type: topology.Classic},
			}},
			[]string{"topic exchange dead", "quorum queue q dies to dead/q-failed", "classic queue q-failed", "dead/q-failed to q-failed"},
		},
		"a listed queue replaces the generated one": {
			topology.Config{Queues: queues{"q": {}, "mine": {Name: "q.dlq", Type: topology.Classic}}},
			[]string{"direct exchange warren.dlx", "classic queue q.dlq", "quorum queue q dies to warren.dlx/q.dlq", "warren.dlx/q.dlq to q.dlq"},
		},
		"an exchange and key of its own": {
			topology.Config{Exchanges: exchanges{"x": {}}, Queues: queues{"q": {DeadLetterTo: target{Exchange: "x", RoutingKey: "k"}}}},
			[]string{"topic exchange x", "quorum queue q dies to x/k"},
		},
		"one queue for all": {
			topology.Config{DefaultQueue: topology.Queue{DeadLetterTo: target{Queue: "parked"}}, Queues: queues{"a": {}, "b": {}, "parked": {}}},
			[]string{"direct exchange warren.dlx", "quorum queue a dies to warren.dlx/parked", "quorum queue b dies to warren.dlx/parked", "quorum queue parked", "warren.dlx/parked to parked"},
		},
		"waiting queue": {
			topology.Config{Queues: queues{
				"wait": {TTL: time.Minute, DeadLetterTo: target{Exchange: topology.DefaultExchangeName, Queue: "work"}},
				"work": {Name: "w", DeadLetter: new(false)},
			}},
			[]string{"quorum queue wait dies to /w", "quorum queue w"},
		},
		"dead letters that move on": {
			topology.Config{
				Queues:     queues{"q": {}, "archive": {DeadLetter: new(false)}},
				DeadLetter: topology.DeadLetter{Queue: topology.Queue{TTL: time.Hour, DeadLetterTo: target{Queue: "archive"}}},
			},
			[]string{
				"direct exchange warren.dlx", "quorum queue archive", "quorum queue q dies to warren.dlx/q.dlq",
				"quorum queue q.dlq dies to warren.dlx/archive", "warren.dlx/q.dlq to q.dlq", "warren.dlx/archive to archive",
			},
		},
		"given as arguments": {
			topology.Config{Queues: queues{"q": {Arguments: args{"x-dead-letter-exchange": "theirs"}}}},
			[]string{"quorum queue q dies to theirs/"},
		},
		"external": {
			topology.Config{Queues: queues{"q": {External: new(true)}}},
			[]string{"quorum queue q (external)"},
		},
		"external with a target": {
			topology.Config{Queues: queues{"q": {External: new(true), DeadLetterTo: target{Queue: "failed"}}}},
			[]string{"quorum queue q dies to /failed (external)", "quorum queue failed (external)"},
		},
		"all external": {
			topology.Config{External: new(true), Queues: queues{"q": {}}},
			[]string{"direct exchange warren.dlx (external)", "quorum queue q dies to warren.dlx/q.dlq (external)", "quorum queue q.dlq (external)", "warren.dlx/q.dlq to q.dlq (external)"},
		},
	} {
		t.Run(name, func(t *testing.T) { equal(t, "objects", outline(resolve(t, tc.config)), tc.want) })
	}
}

func TestDeadLettersThatWouldGoAstrayAreRefused(t *testing.T) {
	for want, c := range map[string]topology.Config{
		`queue "work": DeadLetterTo.RoutingKey: "dead" on exchange "warren.dlx" also leads to queue "work"`: {
			DefaultQueue: topology.Queue{DeadLetterTo: target{Queue: "parked", RoutingKey: "dead"}},
			Queues:       queues{"work": {}, "wait": {TTL: time.Minute, DeadLetterTo: target{Queue: "work"}}},
		},
		`queue "q.dlq": DeadLetterTo.Queue: no queue has the id "archive"`: {
			Queues:     queues{"q": {}},
			DeadLetter: topology.DeadLetter{Queue: topology.Queue{TTL: time.Hour, DeadLetterTo: target{Queue: "archive"}}},
		},
	} {
		if _, err := c.Resolve(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDefaultsFillAndArgumentsMerge(t *testing.T) {
	c := topology.Config{
		DefaultQueue: topology.Queue{Name: "ignored", TTL: time.Minute, AutoDelete: new(true), Arguments: args{"a": 1, "b": 1, "c": 1}},
		Queues: queues{"q": {
			AutoDelete: new(false), MaxLength: 5,
			Arguments: args{"b": 2, "c": nil, "x-dead-letter-strategy": nil, "x-delivery-limit": 7},
		}},
	}
	p := resolve(t, c)
	q, _ := p.Queue("q")
	equal(t, "arguments", q.Arguments, args{
		"a": int64(1), "b": int64(2), "x-queue-type": "quorum", "x-message-ttl": int64(60000), "x-max-length": int64(5),
		"x-overflow": "reject-publish", "x-delivery-limit": int64(7), "x-dead-letter-exchange": "warren.dlx", "x-dead-letter-routing-key": "q.dlq",
	})
	equal(t, "name and limit", []any{q.Name, q.DeliveryLimit}, []any{"q", 7})
	dlq, _ := p.Queue("q.dlq")
	equal(t, "the dead-letter queue inherits nothing", []any{dlq.AutoDelete, dlq.Arguments},
		[]any{false, args{"x-overflow": "reject-publish", "x-queue-type": "quorum", "x-delivery-limit": int64(1e9)}})
	equal(t, "the config afterwards", c.DefaultQueue.Arguments, args{"a": 1, "b": 1, "c": 1})
}

func TestFlagsThatDemandClassic(t *testing.T) {
	for _, q := range []topology.Queue{{Exclusive: new(true)}, {AutoDelete: new(true)}, {Durable: new(false)}, {MaxPriority: 3}} {
		spec, _ := resolve(t, topology.Config{Queues: queues{"q": q}}).Queue("q")
		if spec.Type != topology.Classic || spec.Arguments["x-delivery-limit"] != nil {
			t.Errorf("%+v resolved to %+v", q, spec)
		}
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, err := topology.Config{
		Exchanges: exchanges{"x": {Type: "toppic"}, "h": {Type: "Headers"}},
		Queues: queues{
			"a": {Type: topology.Quorum, Exclusive: new(true), TTL: -1},
			"b": {Name: "a", MaxPriority: 256, Arguments: args{"x-message-ttl": "1000", "f": func() {}}},
			"c": {Name: strings.Repeat("n", 256), DeadLetterTo: target{Exchange: "nope", RoutingKey: "k"}},
			"d": {Name: "warren.delay.1s", DeadLetter: new(false)},
		},
		Bindings: bindings{"one": {Exchange: "y", Queue: "z"}, "two": {Exchange: "h", Arguments: args{"x-match": "some"}}},
		Requeue:  topology.Requeue{RoutingKey: "k", Queue: topology.Queue{Name: "commands"}},
	}.Resolve()
	for _, want := range []string{
		`exchange "x": Type`, `queue "a": Exclusive`, `queue "a": TTL`, `queue "b": Name`, `queue "b": MaxPriority`, `queue "b": Arguments: "f"`,
		`queue "c": Name`, `queue "c": DeadLetterTo.Exchange`, `queue "d": Name`, `binding "one": Exchange`, `binding "one": Queue`,
		`binding "two": Queue`, `binding "two": Arguments`, `requeue: Exchange.Name`,
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %s in:\n%v", want, err)
		}
	}
	if _, ok := errors.AsType[*topology.FieldError](err); !ok {
		t.Error("no FieldError")
	}
}

func TestEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"EXCHANGES": "orders", "QUEUES": "billing-eu, audit", "BINDINGS": "new",
		"EXCHANGE_ORDERS_TYPE": "direct", "DEFAULT_QUEUE_MAX_LENGTH": "9", "DEAD_LETTER_POSTFIX": ".dead",
		"QUEUE_BILLING_EU_TTL": "90s", "QUEUE_BILLING_EU_ARGUMENTS": `{"x-expires": 3600000}`, "QUEUE_AUDIT_DEAD_LETTER_TO_QUEUE": "parked",
		"BINDING_NEW_EXCHANGE": "orders", "BINDING_NEW_QUEUE": "billing-eu", "BINDING_NEW_ROUTING_KEY": "order.new",
	} {
		t.Setenv("WARREN_"+name, value)
	}
	want := topology.Config{
		DefaultQueue: topology.Queue{MaxLength: 9}, DeadLetter: topology.DeadLetter{Postfix: ".dead"},
		Exchanges: exchanges{"orders": {Type: topology.Direct}},
		Queues:    queues{"billing-eu": {TTL: 90 * time.Second, Arguments: args{"x-expires": int64(3600000)}}, "audit": {DeadLetterTo: target{Queue: "parked"}}},
		Bindings:  bindings{"new": {Exchange: "orders", Queue: "billing-eu", RoutingKey: "order.new"}},
	}
	got, err := topology.FromEnv(t.Context())
	rt.Must(t, err)
	equal(t, "FromEnv", got, want)

	t.Setenv("WARREN_QUEUE_CODED_DURABLE", "false")
	coded := topology.Config{Queues: queues{"coded": {Name: "kept", Durable: new(true)}}}
	got, err = coded.WithEnv(t.Context())
	rt.Must(t, err)
	equal(t, "WithEnv", got.Queues["coded"], topology.Queue{Name: "kept", Durable: new(false)})
	equal(t, "the original", *coded.Queues["coded"].Durable, true)

	t.Setenv("WARREN_QUEUE_AUDIT_TTL", "soon")
	t.Setenv("WARREN_QUEUE_AUDIT_MAX_LENGTH", "many")
	t.Setenv("WARREN_QUEUE_AUDIT_DURABEL", "true")
	_, err = coded.WithEnv(t.Context())
	for _, name := range []string{"WARREN_QUEUE_AUDIT_TTL", "WARREN_QUEUE_AUDIT_MAX_LENGTH", "WARREN_QUEUE_AUDIT_DURABEL"} {
		if !strings.Contains(fmt.Sprint(err), name+":") {
			t.Errorf("%s is not named in: %v", name, err)
		}
	}
}
