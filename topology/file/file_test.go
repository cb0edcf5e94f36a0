package file_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
)

func parse(t testing.TB, text string) file.Config {
	t.Helper()
	c, err := file.Parse("t.yml", []byte(text))
	rabbittest.Must(t, err)
	return c
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEveryKeyReachesItsField(t *testing.T) {
	got, err := file.Load("testdata/everything.yml")
	rabbittest.Must(t, err)
	yes, no := new(true), new(false)
	same(t, got.Info, map[string]string{"team": "payments", "region": "eu"})
	same(t, got.Topology, topology.Config{
		DefaultExchange: topology.Exchange{Type: topology.Direct},
		DefaultQueue:    topology.Queue{MaxLength: 100000},
		Exchanges: map[string]topology.Exchange{
			"orders": {Name: "shop.orders", Type: topology.Topic, Durable: yes, Arguments: topology.Arguments{"alternate-exchange": "lost"}},
			"audit":  {Type: topology.Headers, Internal: yes, AutoDelete: no, Delayed: no, External: no},
		},
		Queues: map[string]topology.Queue{
			"billing": {
				Type: topology.Quorum, TTL: 36 * time.Hour, MaxBytes: 1 << 20, SingleActiveConsumer: yes, DeliveryLimit: 10,
				DeadLetterTo: topology.DeadLetterTarget{Exchange: "orders", RoutingKey: "failed", Queue: "parked"},
				Arguments:    topology.Arguments{"x-consumer-timeout": int64(60000), "x-overflow": nil},
				AlsoAccept:   topology.Arguments{"x-expires": int64(1000)},
			},
			"live": {Name: "shop.live", Durable: no, Exclusive: yes, AutoDelete: yes, MaxPriority: 5, DeadLetter: no, Delays: no, External: no},
			"mail": {},
		},
		Bindings: map[string]topology.Binding{
			"new":  {Exchange: "orders", Queue: "billing", RoutingKey: "order.*"},
			"copy": {Exchange: "orders", ToExchange: "audit", RoutingKey: "#", External: yes},
			"urgent": {Exchange: "audit", Queue: "live", Arguments: topology.Arguments{
				"x-match": "any", "level": int64(3), "code": "3", "share": 0.5, "paid": true, "tags": []any{"a", int64(1)},
			}},
		},
		DeadLetter: topology.DeadLetter{Postfix: ".dead", Exchange: topology.Exchange{Name: "shop.dlx"}, Queue: topology.Queue{Type: topology.Classic}},
		Requeue: topology.Requeue{
			Exchange: topology.Exchange{Name: "shop.requeue"}, Queue: topology.Queue{Name: "shop.requeue"}, RoutingKey: "requeue",
			Threshold: 5, Timeout: 1500 * time.Millisecond, Cron: "0 0 * * * *", MessageCount: 20,
		},
	})
}

func TestFilesAsPeopleWriteThem(t *testing.T) {
	const clean = "queues:\n  é:\n    auto-delete: true\n    max-length: 1000\n    ttl: 48h\n    arguments:\n      x-expires: 500\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	rabbittest.Must(t, err)
	t.Setenv("LENGTH", "1000")
	t.Setenv("EMPTY", "")
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"CRLF":               replace("\n", "\r\n"),
		"BOM":                "\ufeff" + clean,
		"UTF-16":             utf16,
		"comments":           "# caf\xe9\n\n" + replace("true", "true # why"),
		"document markers":   "---\n" + clean + "---\n",
		"quoted":             replace("true", `"true"`, "1000", `"1000"`, "500", "'500'"),
		"yes":                replace("true", "yes"),
		"On":                 replace("true", "On"),
		"other spellings":    replace("auto-delete", "autoDelete", "max-length", "MAX_LENGTH", "queues", "Queues"),
		"leading zeros":      replace("1000", "01000", "500", "0500"),
		"digit groups":       replace("1000", "1_000"),
		"days":               replace("48h", "1d24h"),
		"ISO duration":       replace("48h", "P2D"),
		"variables":          replace("1000", "${LENGTH}", "500", "${UNSET:${EMPTY:500}}"),
		"anchors and merges": "x-a: &a {auto-delete: true, ttl: 1s}\nx-b: &b {ttl: 2s}\n" + replace("auto-delete: true", "<<: [*a, *b]"),
		"JSON":               `{"queues": {"é": {"auto-delete": true, "max-length": 1000, "ttl": "48h", "arguments": {"x-expires": 500}}}}`,
	} {
		t.Run(name, func(t *testing.T) { same(t, parse(t, text), parse(t, clean)) })
	}
}

func TestAVariableIsOnlyEverAValue(t *testing.T) {
	t.Setenv("ODD", "a: ${B}\n#\r\n")
	same(t, parse(t, `info-headers: {a: "${ODD}", b: '\${ODD}'}`).Info, map[string]string{"a": "a: ${B}\n#", "b": "${ODD}"})
}

func TestTheStartersSwitches(t *testing.T) {
	const requeue = "re-queue-config: {exchange: {name: e}, queue: {name: q}, routing-key: k, cron: '* * * * * *', %s}"
	same(t, parse(t, "enabled: false").Topology.External, new(true))
	same(t, parse(t, fmt.Sprintf(requeue, "enabled: false")).Topology.Requeue, topology.Requeue{})
	same(t, parse(t, fmt.Sprintf(requeue, "auto-requeue-enabled: false")).Topology.Requeue.Cron, "")
	same(t, parse(t, fmt.Sprintf(requeue, "auto-requeue-enabled: true")).Topology.Requeue.Cron, "* * * * * *")
}

func TestMistakesNameTheirPlace(t *testing.T) {
	t.Setenv("QUOTED", "'order.*'")
	bomb := "x-0: &a0 [a, a]\n"
	for i := range 50 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ text, want string }{
		{"", "t.yml: the file holds no settings"},
		{"queus:", `t.yml:1: queus: unknown key; the nearest valid key is "queues"`},
		{"queues:\n  a:\n    dead-letter: no", `t.yml:3: queues.a.dead-letter: unknown key; the nearest valid key is "dead-letter-enabled"`},
		{"queues:\n  a:\n    x-expires: 1", `t.yml:3: queues.a.x-expires: unknown key; it belongs under "arguments"`},
		{"\"a\\e[2J\": 1", `t.yml:1: a\x1b[2J: unknown key`},
		{"rabbitmq:\n  auto-config:", "package spring reads"},
		{"default-queue:\n  name: a", "t.yml:2: default-queue.name: unknown key; a name is never inherited"},
		{"queues:\n  a:\n  a:", `t.yml:3: the key "a" is also on line 2`},
		{"queues:\n  a:\n    max-length: 1\n    maxLength: 2", "t.yml:4: queues.a.max-length: is also set on line 3"},
		{"queues:\n  a:\n    ttl: 500", "t.yml:3: queues.a.ttl: \"500\" needs a unit"},
		{"queues:\n  a:\n    ttl: 999999999d", "t.yml:3: queues.a.ttl: \"999999999d\" is not a duration"},
		{"queues:\n  a:\n    max-length: 1,000", `t.yml:3: queues.a.max-length: "1,000" is not a whole number`},
		{"queues:\n  a:\n    durable: [true]", "t.yml:3: queues.a.durable: want a single value"},
		{"queues:\n  a:\n    name: caf\xe9", "t.yml:3: queues.a.name: holds a character that could not be decoded"},
		{"queues:\n  a:\n    name: ${UNSET}", "t.yml:3: queues.a.name: the variable UNSET is not set"},
		{"queues:\n  a:\n    name: ${UNSET:-b}", "without the shell's dash"},
		{"queues:\n  a:\n    name: ${UNSET", "has no closing }"},
		{"queues:\n  ${A}:", "t.yml:2: queues.${A}: placeholders work in values"},
		{"queues:\n  - a", "t.yml:1: queues: want keys and values"},
		{"queues:\n\ta:", "t.yml:2: not valid YAML"},
		{"queues:\n  a:\u00a0b\n  c:", "line 2 has a no-break space"},
		{"```yaml", "t.yml:1: not valid YAML"},
		{"queues:\n---\nqueues:", "t.yml:3: a second document"},
		{"bindings:\n  b:\n    routing-key: #", "t.yml:3: bindings.b.routing-key: has no value"},
		{"bindings:\n  b:\n    routing-key: *.created", `t.yml:3: not valid YAML: did not find expected alphabetic or numeric character; quote a value that starts with *`},
		{"exchanges: {e: {}}\nqueues: {q: {}}\nbindings:\n  b: {exchange: e, queue: q}", "t.yml:4: bindings.b.routing-key: is required on a topic exchange"},
		{"queues:\n  a:\n    name: ${QUOTED}", "t.yml:3: queues.a.name: the value of ${QUOTED} is in quotes"},
		{"queues:\n  a:\n    ttl: 0", "t.yml:3: queues.a.ttl: 0 could mean no limit, or what it means to RabbitMQ"},
		{"queues:\n  a:\n    ttl: 0s", "set the argument x-message-ttl to 0"},
		{"queues:\n  a:\n    delivery-limit: 0", "set the argument x-delivery-limit to 0"},
		{"default-queue:\n  max-bytes: 0", "set the argument x-max-length-bytes to 0"},
		{"re-queue-config:\n  timeout: 0", "t.yml:2: re-queue-config.timeout: cannot be 0"},
		{"enabled: true\nexternal: true", "t.yml:1: enabled: contradicts external"},
		{"re-queue-config:\n  auto-requeue-enabled: true", "t.yml:2: re-queue-config.auto-requeue-enabled: needs cron"},

		// Those that only resolving finds.
		{"queues:\n  a:\nbindings:\n  b:\n    queue: a\n    exchange: x", `t.yml:6: bindings.b.exchange: no exchange has the id "x"`},
		{"queues:\n  a:\nbindings:\n  b:\n    queue: a", "t.yml:4: bindings.b.exchange: no exchange"},
		{"queues:\n  a:\ndefault-queue:\n  max-priority: 300", "t.yml:4: default-queue.max-priority: 300 is not between"},
		{"queues:\n  a:\n    dead-letter-to:\n      exchange: x", "t.yml:4: queues.a.dead-letter-to.exchange: no exchange"},
		{"queues:\n  a:\ndead-letter-config:\n  dead-letter-exchange:\n    type: x", "t.yml:5: dead-letter-config.dead-letter-exchange.type:"},
		{"queues:\n  a:\ndead-letter-config:\n  dead-letter-queue:\n    ttl: -1s", "t.yml:5: dead-letter-config.dead-letter-queue.ttl:"},
		{"\nre-queue-config:\n  routing-key: k", "t.yml:2: re-queue-config.queue.name: is required"},

		// Limits.
		{bomb, "with its aliases expanded, the file is over the limit"},
		{"x-a: &a [*a]", "an alias refers to itself"},
		{"x-a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested more than 64 deep"},
		{"#" + strings.Repeat(" ", 4<<20), "t.yml: the file is over the limit of 4 MiB"},
	} {
		if _, err := file.Parse("t.yml", []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200q\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestWhatNeedsNoRoutingKey(t *testing.T) {
	for exchange, more := range map[string]string{
		"{}": `routing-key: ""`, "{type: topic}": "retired: true", "{type: Topic}": "external: true",
		"{type: fanout}": "", "{type: direct}": "", "{external: true}": "", "{name: amq.fanout}": "",
	} {
		parse(t, fmt.Sprintf("exchanges: {e: %s}\nqueues: {q: {}}\nbindings: {b: {exchange: e, queue: q, %s}}", exchange, more))
	}
}

func TestZeroAsAnArgumentReachesTheBroker(t *testing.T) {
	plan, err := parse(t, "queues: {q: {arguments: {x-message-ttl: 0, x-delivery-limit: 0}}}").Topology.Resolve()
	rabbittest.Must(t, err)
	q, _ := plan.Queue("q")
	same(t, []any{q.Arguments["x-message-ttl"], q.Arguments["x-delivery-limit"]}, []any{int64(0), int64(0)})
}

func TestAHugeListIsRefusedBeforeItIsBuilt(t *testing.T) {
	for _, text := range []string{"a: [" + strings.Repeat("a,", 2_000_000) + "]", strings.Repeat("-\n", 2_000_000), strings.Repeat("---\n", 1_000_000)} {
		var before, after runtime.MemStats
		data := []byte(text)
		runtime.ReadMemStats(&before)
		_, err := file.Parse("t.yml", data)
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; !strings.Contains(fmt.Sprint(err), "over the limit of 100000 keys") || spent > 5*uint64(len(data)) {
			t.Errorf("%.10q: got %v, after %d bytes", text, err, spent)
		}
	}
}

func TestErrorsKeepTheirCause(t *testing.T) {
	if _, err := file.Load("testdata/missing.yml"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	_, err := file.Parse("t.yml", []byte("queues: {a: {max-length: -1}, b: {max-length: -1}}"))
	if e, ok := errors.AsType[*topology.FieldError](err); !ok || e.ID != "a" || !strings.Contains(err.Error(), "queues.b.max-length") {
		t.Errorf("got %v", err)
	}
}

func TestAFileDeclaresAWorkingTopology(t *testing.T) {
	name := rabbittest.Name(t)
	t.Setenv("NAME", name)
	c := parse(t, `
exchanges: {orders: {name: "${NAME}"}}
queues: {billing: {name: "${NAME}", ttl: 1ms}}
bindings: {new: {exchange: orders, queue: billing, routing-key: order.*}}`)
	b := rabbittest.Dial(t, rabbittest.URL(t))
	rabbittest.Must(t, topology.Declare(t.Context(), b, c.Topology))
	rabbittest.Must(t, b.Publish(t.Context(), &broker.Message{Exchange: name, RoutingKey: "order.new", ID: "1"}))
	same(t, rabbittest.Take(t, b, name+".dlq", 1)[0].ID, "1")
}

func FuzzParse(f *testing.F) {
	seed, err := os.ReadFile("testdata/everything.yml")
	rabbittest.Must(f, err)
	f.Add(seed)
	f.Add([]byte("x-a: &a {ttl: 1s}\nqueues: {q: {<<: *a}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := file.Parse("t.yml", data)
		if err == nil {
			_, err = c.Topology.Resolve()
			rabbittest.Must(t, err)
		} else if !strings.HasPrefix(err.Error(), "t.yml") {
			t.Errorf("the error names no place: %v", err)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		var text strings.Builder
		text.WriteString("queues:\n")
		for i := range n {
			fmt.Fprintf(&text, "  q%d:\n    name: ${PREFIX:shop}.q%[1]d\n    ttl: 1h\n", i)
		}
		b.Run(fmt.Sprint(n, " queues"), func(b *testing.B) {
			for b.Loop() {
				parse(b, text.String())
			}
		})
	}
}
