package spring_test

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

func TestLoad(t *testing.T) {
	c := load(t, "testdata/yaml/application.yml")
	same(t, c.Broker, broker.Config{Addresses: []string{"127.0.0.1:5673"}, Username: "billing", Password: "s3cret", Heartbeat: 30 * time.Second})
	same(t, c.Listener, spring.Listener{Concurrency: 2, Prefetch: 20})
	same(t, c.Middleware, middleware.Config{
		Info:  map[string]string{"source": "billing", "spring-application-name": "billing"},
		Retry: middleware.RetryPolicy{MaxAttempts: 3, Initial: 5 * time.Millisecond, Max: 10 * time.Second, Multiplier: 1, InPlace: true},
	})
	same(t, c.Warnings, []spring.Warning(nil))
}

func TestFilesAsPeopleWriteThem(t *testing.T) {
	want := load(t, "testdata/yaml")
	yml, properties := read(t, "testdata/yaml/application.yml"), read(t, "testdata/properties/application.properties")
	replace := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	for name, text := range map[string]string{
		"clean.properties": properties,
		"crlf.properties":  "\ufeff" + replace(properties, "\n", "\r\n"),
		"latin.properties": "# caf\xe9 \\\n=no key\n" + strings.TrimSpace(properties) + `\`,
		"crlf.yml":         "\ufeff# caf\xe9\r\n" + replace(yml, "\n", "\r\n"),
		"words.yaml":       replace(yml, "durable: true", "durable: yes", "enabled: true", "enabled: ON", "false", `"off"`),
		"quoted.YML":       replace(yml, "5673", `"5673"`, "priority: 5", "priority: '5'", "200", `"200"`),
		"spellings.yml":    replace(yml, "auto-config", "autoConfig", "dead-letter-enabled", "DEAD_LETTER_ENABLED", "re-queue-config", "requeueConfig"),
		"dotted.yml":       replace(yml, "  application:\n    name:", "  application.name:", "arguments:\n          x-max-priority", "arguments.x-max-priority"),
		"anchors.yml":      "base: &base {durable: true}\n" + replace(yml, "durable: true", "<<: *base"),
		"cycle.yml":        yml + "a: ${b}\nb: ${a}\n",
	} {
		t.Run(name, func(t *testing.T) { same(t, load(t, filepath.Join(write(t, name, text), name)), want) })
	}
}

func TestTheStrongestSourceWins(t *testing.T) {
	const key = "spring.rabbitmq.username"
	files := []string{"application.yaml", "spring.profiles.active: a, b\n" + key + ": yaml"}
	wins := func(want string, opts ...spring.Option) {
		t.Helper()
		same(t, load(t, filepath.Join(write(t, files...), "application.yaml"), opts...).Broker.Username, want)
	}
	wins("yaml")
	for _, file := range [][3]string{
		{"application.yml", key + ": first\n---\n" + key + ": later", "later"},
		{"application.properties", key + "=p\n#---\nspring.config.activate.on-profile=c\n" + key + "=gated", "p"},
		{"application-c.yml", key + ": c", "p"},
		{"application-a.properties", key + "=a", "a"},
		{"application-b.yml", key + ": b", "b"},
	} {
		files = append(files, file[0], file[1])
		wins(file[2])
	}
	t.Setenv("SPRING_PROFILES_ACTIVE", "c")
	wins("c")
	t.Setenv("SPRING_RABBITMQ_USERNAME", "env")
	wins("env")
	t.Setenv("SPRING_APPLICATION_JSON", `{"spring":{"rabbitmq":{"username":"json"}}}`)
	wins("json")
	wins("property", spring.Property(key, "property"))
}

func TestProfiles(t *testing.T) {
	const on = "spring.config.activate.on-profile: "
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for _, c := range []struct {
		base, gate string
		applies    bool
	}{
		{"", on + "default", true},
		{"", on + "prod", false},
		{"active: prod", on + "default", false},
		{"default: local", on + "local", true},
		{"active: [prod, eu]", on + "prod & eu", true},
		{"active: prod", on + "prod & eu", false},
		{"active: prod", on + "[dev, prod]", true},
		{"active: prod", on + "'!prod'", false},
		{"active: 'prod,us'", on + "prod & !(eu | asia)", true},
		{"active: '${UNSET:prod}'", on + "dev | prod", true},
		{"active: prod, group.prod: [mq]", on + "mq", true},
		{"include: mq", on + "mq", true},
		{"active: prod", "spring.profiles: dev, prod", true},
		{"active: prod", "spring.profiles: '!dev, !prod'", false},
		{"active: prod", on + "'!dev, !prod'", true},
		{"", "spring.config.activate.on-cloud-platform: kubernetes", false},
	} {
		got := loadYAML(t, fmt.Sprintf("spring.profiles: {%s}\n---\n%s\nspring.rabbitmq.username: gated", c.base, c.gate))
		if applies := got.Broker.Username == "gated"; applies != c.applies {
			t.Errorf("with %q, %q applies = %v", c.base, c.gate, applies)
		}
	}
}

func TestEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"SPRING_RABBITMQ_VIRTUAL_HOST":                                "shop",
		"SPRING_RABBITMQ_LISTENER_SIMPLE_RETRY_MAXATTEMPTS":           "7",
		"SPRING_RABBITMQ_ADDRESSES_0":                                 "a",
		"SPRING_RABBITMQ_ADDRESSES_1":                                 "b",
		"SPRING_APPLICATION_NAME":                                     "mail",
		"RABBITMQ_AUTOCONFIG_QUEUES_NEWORDERS_ARGUMENTS_XMAXPRIORITY": "9",
		"RABBITMQ_AUTO_CONFIG_QUEUES_NEW_ORDERS_DEAD_LETTER_ENABLED":  "false",
		"RABBITMQ_AUTOCONFIG_QUEUES_EXTRA_NAME":                       "extra",
		"RABBITMQ_PORT":                                               "not ours",
		"SPRING_RABBITMQ_PASWORD":                                     "s3cret",
	} {
		t.Setenv(name, value)
	}
	c := load(t, "testdata/yaml")
	same(t, []any{c.Broker.VHost, c.Broker.Addresses, c.Middleware.Retry.MaxAttempts}, []any{"shop", []string{"a", "b"}, 7})
	mentions(t, objects(t, c.Topology), "queue mail.orders durable [x-max-priority:9] queue shop.audit")
	mentions(t, objects(t, c.Topology), "queue extra.dead durable")
	same(t, fmt.Sprint(c.Warnings), "[environment: SPRING_RABBITMQ_PASWORD: Warren has no such setting, and ignores it]")
}

func TestPlaceholders(t *testing.T) {
	account, err := user.Current()
	must(t, err)
	t.Setenv("USER_NAME", "weaker than the JVM's")
	t.Setenv("SHOP_REGION", "eu")
	c := loadYAML(t, "app: {teamName: pay, eu.owner: ann}\n"+autoConfig("info-headers:",
		"  user: ${user.name}", "  nested: ${app.${shop.region}.owner}", "  relaxed: ${app.team-name}", "  env: ${SHOP_REGION:us}",
		"  default: ${no.such:a:b}", "  left: ${no.such}", "  a.b: 1", "  fixed: ${random.int[4,5]}", "  id: ${random.uuid}"),
		spring.Property("spring.application.name", "x"))
	info := c.Middleware.Info
	same(t, len(info["id"]), 36)
	delete(info, "id")
	same(t, info, map[string]string{
		"user": account.Username, "nested": "ann", "relaxed": "pay", "env": "eu", "default": "a:b", "left": "${no.such}",
		"a.b": "1", "fixed": "4", "spring-application-name": "x",
	})
	mentions(t, c.Warnings, "application.yml:9: rabbitmq.auto-config.info-headers.left: ${no.such} has no value")
}

func TestConnection(t *testing.T) {
	for text, want := range map[string]broker.Config{
		"{port: 1, virtual-host: ''}":           {Addresses: []string{"localhost:1"}},
		"{host: '::1', port: 1}":                {Addresses: []string{"[::1]:1"}},
		"{connection-timeout: 1500}":            {DialTimeout: 1500 * time.Millisecond},
		"{addresses: 'a:1, b', host: c}":        {Addresses: []string{"a:1", "b"}},
		"{addresses: [a/, b], virtual-host: v}": {Addresses: []string{"a", "b"}, VHost: "/"},
		"{addresses: 'amqp://u:p%40:@@[::1]:1/a%2f,amqps://x:y@b/z', username: n, ssl.enabled: true}": {
			Addresses: []string{"[::1]:1", "b"}, Username: "u", Password: "p%40:@", VHost: "a%2f", TLS: broker.TLS{Enabled: new(false)},
		},
	} {
		c := loadYAML(t, "spring.rabbitmq: "+text)
		same(t, c.Broker, want)
		same(t, c.Warnings, []spring.Warning(nil))
	}
	same(t, *loadYAML(t, "spring.rabbitmq.addresses: amqps://a").Broker.TLS.Enabled, true)
}

func TestListener(t *testing.T) {
	type policy = middleware.RetryPolicy
	for _, c := range []struct {
		text     string
		listener spring.Listener
		retry    policy
	}{
		{"simple: {concurrency: 2, max-concurrency: 8, auto-startup: no}", spring.Listener{Concurrency: 8, Paused: true}, policy{}},
		{"{type: DIRECT, direct: {consumers-per-queue: 3, prefetch: 1}}", spring.Listener{Concurrency: 3, Prefetch: 1}, policy{}},
		{"simple: {retry.max-attempts: 9, default-requeue-rejected: false}", spring.Listener{}, policy{MaxAttempts: 1}},
		{
			"simple.retry: {enabled: true, max-retries: 3, initial-interval: PT1.5S, multiplier: 2.5, max-interval: 1m}", spring.Listener{},
			policy{MaxAttempts: 4, Initial: 1500 * time.Millisecond, Max: time.Minute, Multiplier: 2.5, InPlace: true},
		},
	} {
		got := loadYAML(t, "spring.rabbitmq.listener:\n  "+c.text)
		same(t, []any{got.Listener, got.Middleware.Retry, len(got.Warnings)}, []any{c.listener, c.retry, 0})
	}
}

func TestWhatIsNotHonouredIsNamed(t *testing.T) {
	for _, setting := range []string{
		"spring.rabbitmq.cache.channel.size=10", "spring.rabbitmq.dynamic=false", "spring.rabbitmq.requested-heartbeat=0",
		"spring.rabbitmq.connection-timeout=0", "spring.rabbitmq.publisher-confirm-type=NONE", "spring.rabbitmq.publisher-returns=false",
		"spring.rabbitmq.template.exchange=x", "spring.rabbitmq.template.reply-timeout=1s", "spring.rabbitmq.template.retry.enabled=true",
		"spring.rabbitmq.listener.prefetch=1", "spring.rabbitmq.listener.direct.prefetch=1", "spring.rabbitmq.listener.simple.batch-size=5",
		"spring.rabbitmq.listener.simple.acknowledge-mode=none", "spring.rabbitmq.listener.simple.acknowledge-mode=manual",
		"rabbitmq.auto-config.re-queue-config.auto-requeue-enabled=true", "rabbitmq.auto-config.default-queue.name=x",
		"spring.rabbitmq.username=zoë", `spring.rabbitmq.username="me"`,
	} {
		var log strings.Builder
		c, err := spring.Load(write(t, "application.properties", "\n"+setting), spring.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		must(t, err)
		if len(c.Warnings) != 1 || !strings.HasPrefix(setting, c.Warnings[0].Key) || !strings.HasSuffix(c.Warnings[0].Source, "application.properties:2") {
			t.Errorf("%s: got %v", setting, c.Warnings)
			continue
		}
		mentions(t, log.String(), "setting="+c.Warnings[0].Key)
	}
	mentions(t, loadYAML(t, "").Warnings, "rabbitmq.auto-config: is not set")
	mentions(t, loadYAML(t, "spring.config.import: more.yml").Warnings, "spring.config.import: imports are not followed")
	mentions(t, loadYAML(t, autoConfig("default-queue.durabel: true")).Warnings, `durabel: Warren has no such setting, and ignores it; the nearest valid key is "durable"`)
}

func TestMistakesNameTheirPlace(t *testing.T) {
	const queue, exchange = "queues.q.name: q", "exchanges.e.name: e"
	for _, c := range []struct{ text, want string }{
		{"a: 1\nspring.rabbitmq.port: high", `:2: spring.rabbitmq.port: is not a whole number`},
		{"spring.rabbitmq.publisher-returns: maybe", `:1: spring.rabbitmq.publisher-returns: is not true or false`},
		{"spring.rabbitmq.listener.type: stream", "only simple and direct"},
		{"spring.rabbitmq.listener.simple.concurrency: 0", "concurrency: is not between 1 and"},
		{"spring.rabbitmq.ssl.bundle: mq", ":1: spring.rabbitmq.ssl.bundle: names no bundle"},
		{"spring.rabbitmq.host: ${a}\na: ${b}\nb: ${a}", ":1: spring.rabbitmq.host: placeholders form a cycle: a -> b -> a"},
		{"spring.rabbitmq.addresses: ${RABBIT_URL}", ":1: spring.rabbitmq.addresses: ${RABBIT_URL} has no value"},
		{"spring.rabbitmq.addresses: amqp://u:p@${rabbit.host}", "addresses: ${rabbit.host} has no value"},
		{"spring.rabbitmq.port: ${RABBIT_PORT}", "port: ${RABBIT_PORT} has no value"},
		{"spring.profiles.active: ${STAGE}", "active: ${STAGE} has no value"},
		{"spring.rabbitmq: {host: 'mq:5673', port: 5672}", "host: has a port that differs"},
		{"spring.profiles.active: @env@", ":1: spring.profiles.active: has a token, @env@, that Maven fills in"},
		{"spring.rabbitmq.virtual-host: '@vhost@'", "virtual-host: has a token, of the form @name@,"},
		{"spring.application.name: @name@\n" + autoConfig("queues.q.name: ${spring.application.name}.q"), "queues.q.name: has a token, @name@,"},
		{autoConfig("bindings.b.routing-key: *.created"), `:2: not valid YAML: did not find expected alphabetic or numeric character; quote a value that starts with *`},
		{"a: [" + strings.Repeat("a,", 100_000) + "]", "over the limit of 100000 keys and list items"},
		{"spring.profiles.active: ../up", "is not the name of a profile"},
		{"spring.config.activate.on-profile: a & b | c", "is not a profile expression"},
		{"spring.config.activate.on-profile: !prod", ":1: YAML tags are not read"},
		{strings.Repeat("a.", 100) + "a: 1", ":1: keys are over the limit"},
		{"#" + strings.Repeat(" ", 4<<20), "over the limit of 4 MiB"},
		{autoConfig("queues:", "  q:", "    durable: true"), ":3: rabbitmq.auto-config.queues.q.name: is required"},
		{autoConfig("exchanges.e: {name: e, type: round}"), ":2: rabbitmq.auto-config.exchanges.e.type: is not topic"},
		{autoConfig(queue, "default-queue.dead-letter-enabled: true"), "needs dead-letter-config.dead-letter-exchange"},
		{autoConfig(queue, "queues.q.arguments.x-message-ttl: 5s"), `:3: rabbitmq.auto-config.queues.q.arguments.x-message-ttl: "5s" is not a whole number`},
		{autoConfig(queue, "queues.q.arguments.x-queue-type: quorum"), "a quorum queue must be durable"},
		{autoConfig(queue, exchange, "bindings.b: {exchange: e, queue: q}"), ":4: rabbitmq.auto-config.bindings.b.routing-key: is required"},
		{autoConfig(queue, exchange, "exchanges.e.type: headers", "bindings.b: {exchange: e, queue: q}"), "arguments: is required on a headers exchange"},
		{autoConfig(queue, exchange, "bindings.b:", "  exchange: e", "  queue: x", "  routing-key: k"), `:6: rabbitmq.auto-config.bindings.b.queue: no queue has the id "x"`},
		{autoConfig("re-queue-config.enabled: true"), "re-queue-config.routing-key: is required"},
		{autoConfig("re-queue-config: {enabled: true, auto-requeue-enabled: true}"), "re-queue-config.cron: is required"},
	} {
		_, err := spring.Load(write(t, "application.yml", c.text), quiet)
		mentions(t, err, c.want)
	}
	_, err := spring.Load(write(t, "application.properties", "a=1\nb=C:\\users"), quiet)
	mentions(t, err, "application.properties:2: not a valid entry")
	for _, path := range []string{t.TempDir(), "testdata/missing.yml"} {
		if _, err := spring.Load(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestNoPasswordIsShown(t *testing.T) {
	for _, text := range []string{
		"password: s3cret", "password: a${s3cret}", "password: *s3cret", "password: !s3cret", "pasword: s3cret",
		"addresses: amqp://u:s3cret@", "addresses: u:s3cret", "addresses: amqp://u:s3cret,x@host", "addresses: amqp://u:${s3cret}@h", "host: amqp://u:s3cret@h",
		"port: 5672\n  password:s3cret", "host: mq\n  password:s3cret", "username: me\n  password:s3cret", "virtual-host: /\n  password:s3cret",
		"addresses: mq/v\n  password:s3cret", "addresses: mq\n  password:s3cret@x", "ssl.enabled: true\n  password:s3cret",
		"requested-heartbeat: 1s\n  password:s3cret", "listener.simple.prefetch: 1\n  password:s3cret", "host: ${MQ}\n  password:s3cret",
		"ssl: {enabled: true, key-store: s3cret}", "ssl.bundle: s3cret", "password: '@s3cret@'", "host: u:s3cret",
	} {
		c, err := spring.Load(write(t, "application.yml", "spring.rabbitmq."+text), quiet)
		if shown := fmt.Sprintf("%+v %v", c, err); strings.Contains(shown, "s3cret") {
			t.Errorf("%s: %s", text, shown)
		}
	}
}

func TestDetect(t *testing.T) {
	for path, want := range map[string]bool{
		"testdata/yaml": true, "testdata/yaml/application.yml": true, "testdata/properties/application.properties": true,
		filepath.Join(write(t, "a.yml", "a: 1\n---\nrabbitmq.auto-config.enabled: true"), "a.yml"):                                        true,
		filepath.Join(write(t, "application.yml", "spring.rabbitmq.host: a", "application-a.yml", "server.port: 1"), "application-a.yml"): true,
		filepath.Join(write(t, "application.yml", "spring.rabbitmq.host: a", "application-a.yml", "queues:"), "application-a.yml"):        false,
		"../topology/file/testdata/everything.yml": false,
	} {
		got, err := spring.Detect(path)
		must(t, err)
		same(t, got, want)
	}
}

func TestRequeueSettings(t *testing.T) {
	r := loadYAML(t, autoConfig("re-queue-config: {enabled: true, exchange.name: e, queue.name: q, routing-key: k,",
		"  threshold: 5, timeout: 100, message-count: 0, auto-requeue-enabled: true, cron: '0 * * * * ?'}")).Topology.Requeue
	r.Exchange, r.Queue = topology.Exchange{}, topology.Queue{}
	same(t, r, topology.Requeue{RoutingKey: "k", Threshold: 5, Timeout: 100 * time.Millisecond, MessageCount: 1, Cron: "0 * * * * ?"})
}

func FuzzLoad(f *testing.F) {
	f.Add(read(f, "testdata/yaml/application.yml"), read(f, "testdata/properties/application.properties"))
	f.Add("spring.profiles: a & !(b)\nspring.rabbitmq.addresses: [a, b]", "rabbitmq.auto-config.queues[a.b].name=${a:\\\n b}\n#---")
	stores := regexp.MustCompile(`(?i)s[-_]*s[-_]*l|a[-_]*m[-_]*q[-_]*p[-_]*s`) // would name other files
	f.Fuzz(func(t *testing.T, yml, properties string) {
		if stores.MatchString(yml + properties) {
			t.Skip()
		}
		if c, err := spring.Load(write(t, "application.yml", yml, "application.properties", properties), quiet); err == nil {
			objects(t, c.Topology)
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		lines := []string{"default-queue.dead-letter-enabled: true", "dead-letter-config.dead-letter-exchange.name: dlx", "queues:"}
		for i := range n {
			lines = append(lines, fmt.Sprintf("  q%d: {name: '${user.name}.q%[1]d'}", i))
		}
		dir := write(b, "application.yml", autoConfig(lines...))
		b.Run(fmt.Sprint(n, " queues"), func(b *testing.B) {
			for b.Loop() {
				load(b, dir)
			}
		})
	}
}
