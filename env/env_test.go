package env_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/env"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

var shop = topology.Config{
	Exchanges: map[string]topology.Exchange{"orders": {}, "all": {Type: topology.Fanout}, "theirs": {External: new(true)}},
	Queues:    map[string]topology.Queue{"billing": {}},
}

// load reads an environment that is given as in an env file, with | between its lines.
func load(t *testing.T, lines string) (*env.Config, error) {
	for line := range strings.SplitSeq(lines, "|") {
		name, value, _ := strings.Cut(line, "=")
		t.Setenv(name, value)
	}
	return env.Load(t.Context(), shop)
}

func TestValuesAsPeopleWriteThem(t *testing.T) {
	billing := func(c *env.Config) topology.Queue { return c.Topology.Queues["billing"] }
	ttl := func(c *env.Config) any { return billing(c).TTL }
	password := func(c *env.Config) any { return string(c.Broker.Password) }
	const bound = "WARREN_BINDINGS=b|WARREN_BINDING_B_QUEUE=billing|WARREN_BINDING_B_EXCHANGE="
	key := func(c *env.Config) any { return c.Topology.Bindings["b"].RoutingKey }
	for _, c := range []struct {
		lines string
		field func(*env.Config) any
		want  string
	}{
		{"WARREN_QUEUE_BILLING_TTL=7d", ttl, "168h0m0s"},
		{"WARREN_QUEUE_BILLING_TTL=PT30S\r", ttl, "30s"},
		{"WARREN_QUEUE_BILLING_TTL=", ttl, "0s"},
		{"WARREN_QUEUE_BILLING_MAX_LENGTH=010", func(c *env.Config) any { return billing(c).MaxLength }, "10"},
		{"WARREN_QUEUE_BILLING_NAME=010", func(c *env.Config) any { return billing(c).Name }, "010"},
		{"WARREN_QUEUE_BILLING_DURABLE= ", func(c *env.Config) any { return billing(c).Durable }, "<nil>"},
		{"WARREN_INFO_HEADERS=a=1, b=x=y,", func(c *env.Config) any { return c.Middleware.Info }, "map[a:1 b:x=y]"},
		{"WARREN_QUEUE_BILLING_DURABLE=off", func(c *env.Config) any { return *billing(c).Durable }, "false"},
		{"WARREN_QUEUE_BILLING_CONCURRENCY=8", func(c *env.Config) any { return billing(c).Concurrency }, "8"},
		{`WARREN_QUEUE_BILLING_ARGUMENTS={"a":9007199254740993,"x-message-ttl":0}`, func(c *env.Config) any { return billing(c).Arguments }, "map[a:9007199254740993 x-message-ttl:0]"},
		{"WARREN_QUEUES=a, b,\n", func(c *env.Config) any { return len(c.Topology.Queues) }, "3"},
		{"WARREN_RETRY_IN_PLACE=yes|WARREN_RETRY_JITTER=0", func(c *env.Config) any { return c.Middleware.Retry.InPlace }, "true"},
		{"WARREN_BROKER_ADDRESSES=[::1]:1, [::2]", func(c *env.Config) any { return c.Broker.Addresses }, "[[::1]:1 [::2]]"},
		{"WARREN_BROKER_PASSWORD='a # b'", password, "'a # b'"},
		{"WARREN_BROKER_PASSWORD= a \r\n", password, " a "},
		{bound + "orders|WARREN_BINDING_B_ROUTING_KEY=order.#", key, "order.#"},
		{bound + "orders|WARREN_BINDING_B_ROUTING_KEY=", key, ""},
		{bound + "all", key, ""},
		{bound + "theirs", key, ""},
	} {
		t.Run(c.lines, func(t *testing.T) {
			got, err := load(t, c.lines)
			rt.Must(t, err)
			if got := fmt.Sprint(c.field(got)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestMistakesAreNamedOnce(t *testing.T) {
	const billing = "WARREN_QUEUE_BILLING_"
	for lines, want := range map[string]string{
		billing + "NAME='billing'":          "is in quotes, which an env file keeps",
		billing + `TTL="1h"`:                "is in quotes",
		billing + `ARGUMENTS='{"a":1}'`:     "is in quotes",
		billing + "NAME=billing # the main": "ends in a comment",
		`WARREN_INFO_HEADERS=team="pay"`:    "is in quotes",
		`WARREN_BROKER_VHOST="SEKRET"`:      "is in quotes",
		`AMQP_URL="amqp://u:SEKRET@mq"`:     "is in quotes",

		"WARREN_QUEUS=a":                "is WARREN_QUEUES",
		"WARREN_QUEUE=a":                "the nearest is WARREN_QUEUES",
		"WARREN_BROKR_PASSWORD=SEKRET":  "the nearest is WARREN_BROKER_PASSWORD",
		"WARREN_BORKER_LOGIN=a":         "the nearest prefix is WARREN_BROKER",
		"WARREN_PASSWORD=SEKRET":        "the nearest is WARREN_BROKER_PASSWORD",
		"WARREN_DEADLETTER_POSTFIX=.x":  "the nearest is WARREN_DEAD_LETTER_POSTFIX",
		"WAREN_RETRY_MAX=1s":            "the nearest is WARREN_RETRY_MAX",
		"WARREN_BROKER_PORT=5673":       "the address goes in AMQP_URL",
		"WARREN_BROKER_HOST=mq":         "the address goes in AMQP_URL",
		"WARREN_URL=amqp://u:SEKRET@mq": "the address goes in AMQP_URL",
		"WARREN_RETRY_FOREVER=yes":      "no such setting",
		"WARREN_QUEUE_MAIL_TTL=1s":      "its id is not listed",

		"WARREN_DEFAULT_QUEUE_TTL=0":  "set the argument x-message-ttl to 0",
		billing + "ARGUMENTS=a=1":     "is not a JSON object",
		billing + "TTL=0":             "set the argument x-message-ttl to 0",
		billing + "MAX_LENGTH=0":      "set the argument x-max-length to 0",
		billing + "DELIVERY_LIMIT=0":  "set the argument x-delivery-limit to 0",
		"WARREN_RETRY_MAX_ATTEMPTS=0": "cannot be 0",
		billing + "TTL=60000":         "needs a unit",
		billing + "DURABLE=maybe":     `"maybe" is not true or false`,
		"WARREN_QUEUES=a b":           "separate the entries with commas",
		"WARREN_QUEUES=a;b":           "separate the entries with commas",
		"WARREN_QUEUES=[a,b]":         "no quotes or brackets",

		"WARREN_BROKER_HEARTBEAT=10s password=SEKRET": "is not a duration",
		"WARREN_BROKER_ADDRESSES=mq SEKRET":           "separate the entries with commas",
	} {
		t.Run(lines, func(t *testing.T) {
			_, err := load(t, lines)
			name, _, _ := strings.Cut(lines, "=")
			if got := fmt.Sprint(err); !strings.HasPrefix(got, name+": ") || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "SEKRET") {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

func TestEveryMistakeIsInOneError(t *testing.T) {
	_, err := load(t, "\ufeffWARREN_QUEUES=a|WARREN_BROKER_HEARTBEAT=x|WARREN_RETRY_MAX=x|WARREN_BINDINGS=b|WARREN_BINDING_B_EXCHANGE=orders")
	for _, want := range []string{`\ufeffWARREN_QUEUES: no such`, "WARREN_BROKER_HEARTBEAT:", "WARREN_RETRY_MAX:", "WARREN_BINDING_B_ROUTING_KEY: is required on a topic exchange"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %s in:\n%v", want, err)
		}
	}
}

func TestEachReaderCatchesAMisspelledPrefix(t *testing.T) {
	for _, name := range []string{"WARREN_QUEUS", "WARREN_BROKR_PASSWORD", "WARREN_RETY_MAX"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "1s")
			_, brokerErr := broker.FromEnv(t.Context())
			_, topologyErr := topology.FromEnv(t.Context())
			_, middlewareErr := middleware.FromEnv(t.Context())
			if brokerErr == nil || topologyErr == nil || middlewareErr == nil {
				t.Errorf("got %v, %v and %v", brokerErr, topologyErr, middlewareErr)
			}
		})
	}
}

func TestOtherPeoplesVariablesAreNoMistake(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	lines := "WARREN_FILE=warren.yml|WARDEN_HOME=/opt"
	for _, service := range []string{"WARREN", "WARREN_BROKER", "WARREN_QUEUE_UI"} {
		lines += strings.ReplaceAll("|@_SERVICE_HOST=10.0.0.1|@_SERVICE_PORT=80|@_SERVICE_PORT_HTTP=80|@_PORT=tcp://10.0.0.1:80"+
			"|@_PORT_80_TCP=tcp://10.0.0.1:80|@_PORT_80_TCP_PROTO=tcp|@_PORT_80_TCP_PORT=80|@_PORT_80_TCP_ADDR=10.0.0.1", "@", service)
	}
	if _, err := load(t, lines); err != nil || log.Len() > 0 {
		t.Errorf("got error %v and log %s", err, &log)
	}
	if _, err := load(t, "WARREN_STAGE=dev"); err != nil || !strings.Contains(log.String(), "variable=WARREN_STAGE") {
		t.Errorf("got error %v and log %s", err, &log)
	}
}

func TestAServiceFromTheEnvironmentAlone(t *testing.T) {
	name := rt.Name(t)
	for variable, value := range map[string]string{
		"EXCHANGES": "orders", "EXCHANGE_ORDERS_NAME": name, "QUEUES": "billing", "QUEUE_BILLING_NAME": name, "QUEUE_BILLING_DELAYS": "no",
		"BINDINGS": "new", "BINDING_NEW_EXCHANGE": "orders", "BINDING_NEW_QUEUE": "billing", "BINDING_NEW_ROUTING_KEY": "order.*",
		"RETRY_MAX_ATTEMPTS": "2", "RETRY_INITIAL": "PT0.01S", "INFO_HEADERS": "team=pay",
	} {
		t.Setenv("WARREN_"+variable, value)
	}
	c, err := env.Load(t.Context(), topology.Config{})
	rt.Must(t, err)
	b, err := c.Dial(t.Context(), broker.Config{Logger: rt.Logger(t)})
	rt.Must(t, err)
	t.Cleanup(func() { _ = b.Close() })

	var attempts atomic.Int32
	r := c.NewRouter(b)
	r.Handle("billing", warren.HandlerFunc(func(context.Context, *broker.Message) error {
		attempts.Add(1)
		return errors.New("declined")
	}))
	rt.Run(t, r)
	rt.Must(t, b.Publish(t.Context(), &broker.Message{Exchange: name, RoutingKey: "order.placed"}))
	info, _ := rt.Take(t, b, name+".dlq", 1)[0].Headers["info"].(map[string]any)
	if attempts.Load() != 2 || info["team"] != "pay" {
		t.Errorf("got %d attempts and the info %v", attempts.Load(), info)
	}
}
