package spring_test

import (
	"strings"
	"testing"
)

func TestDeclaresWhatTheStarterWould(t *testing.T) {
	const dlx, fallback = "dead-letter-config.dead-letter-exchange.name: dlx", "topic DEFAULT-DEAD-LETTER-EXCHANGE.DLQ"
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"a whole service": {read(t, "testdata/yaml/application.yml"), []string{
			`bind shop.dlx "billing.orders.dead" billing.orders.dead`,
			`bind shop.orders "order.*" billing.orders`,
			`bind shop.requeue "requeue" shop.requeue`,
			"queue billing.orders durable [x-dead-letter-exchange:shop.dlx x-dead-letter-routing-key:billing.orders.dead x-max-priority:5]",
			"queue billing.orders.dead durable [x-max-priority:5]",
			"queue shop.audit durable",
			"queue shop.requeue durable [x-dead-letter-exchange:shop.dlx x-dead-letter-routing-key:shop.requeue.dead]",
			"topic shop.dlx durable", "topic shop.orders durable", "topic shop.requeue durable",
		}},
		"no block": {"spring.rabbitmq.host: a", nil},
		"defaults": {autoConfig("queues.q.name: q", "exchanges.e.name: e"), []string{"queue q", fallback, "topic e"}},
		"exchanges": {
			autoConfig("default-exchange: {type: FANOUT, auto-delete: true, arguments: {a: 1, b: 1}}", "exchanges.e: {name: e, delayed: true, internal: true, arguments.b: 2}"),
			[]string{fallback + " auto-delete [a:1 b:1]", "x-delayed-message e auto-delete internal [a:1 b:2 x-delayed-type:fanout]"},
		},
		"the dead-letter queue inherits": {
			autoConfig(dlx, "default-queue: {dead-letter-enabled: true, arguments.x-message-ttl: 5}",
				"queues.q: {name: q, exclusive: true, auto-delete: true, arguments: {x-dead-letter-exchange: own, x-max-length: 9}}"),
			[]string{
				`bind dlx "q.DLQ" q.DLQ`,
				"queue q auto-delete exclusive [x-dead-letter-exchange:dlx x-dead-letter-routing-key:q.DLQ x-max-length:9 x-message-ttl:5]",
				"queue q.DLQ auto-delete exclusive [x-dead-letter-exchange:own x-max-length:9 x-message-ttl:5]",
				"topic dlx",
			},
		},
		"quorum": {
			autoConfig(dlx, "queues.q: {name: q, durable: true, dead-letter-enabled: true, arguments.x-queue-type: quorum}"),
			[]string{
				`bind dlx "q.DLQ" q.DLQ`,
				"queue q durable [x-dead-letter-exchange:dlx x-dead-letter-routing-key:q.DLQ x-queue-type:quorum]",
				"queue q.DLQ durable [x-queue-type:quorum]",
				"topic dlx",
			},
		},
		"a stream": {
			autoConfig("queues.q: {name: q, durable: true, arguments.x-queue-type: stream}"),
			[]string{"queue q durable [x-queue-type:stream]", fallback},
		},
		"dead-letter objects that are listed too": {
			autoConfig(dlx, "exchanges.x.name: dlx", "queues: {q: {name: q, dead-letter-enabled: true}, dead.name: q.DLQ}"),
			[]string{`bind dlx "q.DLQ" q.DLQ`, "queue q [x-dead-letter-exchange:dlx x-dead-letter-routing-key:q.DLQ]", "queue q.DLQ", "topic dlx"},
		},
		"arguments": {
			autoConfig(dlx, "queues.q.name: 010", "exchanges.e: {name: e, type: headers}",
				`bindings.b: {exchange: e, queue: q, routing-key: on, arguments: {x-match: any, Flag: yes, a.b: 1.5, "[c.d]": 1, e$f: g}}`),
			[]string{`bind e "true" 8 [Flag:true a:map[b:1.5] c.d:1 ef:g x-match:any]`, "headers e", "queue 8", "topic dlx"},
		},
		"switched off": {
			autoConfig("enabled: false", "queues.q.name: q", "re-queue-config: {enabled: true, exchange.name: r, queue.name: r, routing-key: r}"),
			[]string{"queue q external"},
		},
	} {
		t.Run(name, func(t *testing.T) { same(t, objects(t, loadYAML(t, c.text).Topology), c.want) })
	}
}

func TestArgumentsKeepTheirYAMLType(t *testing.T) {
	c := loadYAML(t, autoConfig(`exchanges.e: {name: e, arguments: {number: 1, quoted: "1", placeholder: "${no:1}", flag: off}}`))
	same(t, map[string]any(c.Topology.Exchanges["e"].Arguments), map[string]any{"number": int64(1), "quoted": "1", "placeholder": "1", "flag": false})
}

func TestHazardsNameTheObject(t *testing.T) {
	const base = "{default-exchange.durable: true, default-queue: {durable: true, dead-letter-enabled: true}, dead-letter-config.dead-letter-exchange.name: dlx, queues.q.name: q}"
	same(t, len(loadYAML(t, "rabbitmq.auto-config: "+base).Warnings), 0)
	for setting, want := range map[string]string{
		"rabbitmq.auto-config.queues.q.auto-delete: true":                 `dead-letter queue "q.DLQ" can lose dead letters: it is auto-delete`,
		"rabbitmq.auto-config.queues.q.arguments.x-message-ttl: 1":        `dead-letter queue "q.DLQ" can lose dead letters: it inherits x-message-ttl`,
		"rabbitmq.auto-config.queues.q.arguments.x-max-length: 1":         `it inherits x-max-length`,
		"rabbitmq.auto-config.queues.q.durable: false":                    `queue "q" is not durable`,
		"rabbitmq.auto-config.default-exchange.auto-delete: true":         `dead-letter exchange "dlx" is auto-delete`,
		"rabbitmq.auto-config.exchanges.e: {name: e, delayed: true}":      `exchange "e" needs the delayed-message plugin`,
		"spring.rabbitmq.listener.simple.default-requeue-rejected: false": `queue "p" has no dead-letter queue`,
	} {
		c := loadYAML(t, "rabbitmq.auto-config: "+base+"\nrabbitmq.auto-config.queues.p: {name: p, dead-letter-enabled: false}\n"+setting)
		mentions(t, c.Warnings, want)
	}
}

func TestTheManualsFile(t *testing.T) {
	_, text, _ := strings.Cut(read(t, "../docs/spring.md"), "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	c := loadYAML(t, text)
	same(t, len(c.Warnings), 0)
	mentions(t, objects(t, c.Topology), "queue billing.orders.DLQ durable")
}
