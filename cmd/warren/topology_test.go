package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/delayplan"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/management"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

const firstRelease = `
exchanges: {orders: {}}
queues:
  billing: {type: classic}
  mail: {}
bindings:
  new: {exchange: orders, queue: billing, routing-key: order.new}
  mail: {exchange: orders, queue: mail, routing-key: order.*}
`

const secondRelease = `
exchanges: {orders: {}}
queues:
  billing: {ttl: 1h, arguments: {x-owner: payments}}
bindings:
  placed: {exchange: orders, queue: billing, routing-key: order.placed}
`

// released applies the first release, and returns the flag for the management API.
func released(t *testing.T) (sh shell, v *rabbittest.VHost, api string) {
	v, sh = rabbittest.NewVHost(t), shell{t: t}
	t.Setenv("AMQP_URL", v.URL)
	rabbittest.Must(t, delayplan.Ladder().Declare(t.Context(), rabbittest.Dial(t, v.URL)))
	sh.run("topology apply -f "+sh.file("first.yml", firstRelease), 0)
	return sh, v, " --management-url " + v.ManagementURL()
}

func TestTheSecondRelease(t *testing.T) {
	sh, v, api := released(t)
	sh.run("publish -e orders order.new body", 0)
	f := " -f " + sh.file("second.yml", secondRelease)
	sh.run("topology apply"+f, exitFailed, `exists with x-queue-type = "classic"`, "warren topology migrate")
	sh.run("topology plan"+f+api, exitAttention,
		`x-message-ttl is none, not "3600000"`, `x-owner is none, not "payments"`,
		`binding orders to billing with key "order.new": is not in the topology`,
		"queue mail: is bound, has no consumer, and holds 1 message;", "warren topology retire mail")

	sh.run("topology migrate --yes"+f, exitAttention, "--management-url", "--only-listed-bindings")
	sh.run("topology migrate"+f+api, exitUsage, "billing: 1 message", `x-queue-type: "classic" -> "quorum"`, `keep the binding from orders to billing with key "order.new"`, "--yes")
	sh.run("topology migrate --yes typo"+f+api, exitFailed, `no queue named "typo"`)
	wrong := strings.Replace(api, "://", "://guest:hunter2@", 1)
	if output := sh.run("topology migrate --yes"+f+wrong, exitFailed, "401"); strings.Contains(output, "hunter2") {
		t.Errorf("the password is shown: %s", output)
	}
	sh.run("topology migrate --yes"+f+api, 0, "billing: moving messages back", "Migrated billing.")
	sh.run("topology migrate"+f+api, 0, "No queue needs migrating.")

	t.Setenv("WARREN_MANAGEMENT_URL", v.ManagementURL())
	sh.run("topology retire mail", exitUsage, "Keep mail, which has 1 message.", "--yes")
	sh.run("topology retire mail --yes", exitAttention, "Kept mail, with 1 message.", "--into")
	sh.run("topology retire mail --into billing --yes", 0, "Moved 1 message to billing, and deleted mail.", "Deleted mail.dlq.")
	f = " -f " + sh.file("second.yml", secondRelease+"  new: {exchange: orders, queue: billing, routing-key: order.new, retired: true}")
	sh.run("status"+f, exitAttention, "is retired, and still delivers")
	sh.run("topology apply"+f, 0)
	sh.run("topology plan"+f, 0, "start its service")
	sh.run("status --json"+f, 0, `"messages": 2`)
}

func TestAStrandedRetryShows(t *testing.T) {
	sh, v, api := released(t)
	b := rabbittest.Dial(t, v.URL)
	rabbittest.Must(t, b.DeleteQueue(t.Context(), "mail"))
	sh.run("status billing"+api, exitAttention, `holds any retries of "mail"`, "warren topology retire mail")
	rabbittest.Must(t, b.DeleteQueue(t.Context(), "warren.delay.to.mail"))
	rabbittest.Must(t, b.Publish(t.Context(), waitingFor("mail")))
	rabbittest.Eventually(t, "status shows it", func() bool { return strings.Contains(sh.run("status billing", 0), topology.Unclaimed) })
	sh.run("dlq list "+topology.Unclaimed, 0, " in "+topology.Unclaimed)
}

// waitingFor is a message that is already in the delay queues.
func waitingFor(queue string) *broker.Message {
	m := &broker.Message{}
	m.Exchange, m.RoutingKey = ladder.Route(queue, time.Millisecond)
	return m
}

func TestTheCommandsThatTheAuditGivesMendThePolicies(t *testing.T) {
	sh, v, api := released(t)
	v.Policy("tidy", `^(?!amq\.)`, map[string]any{"message-ttl": 300, "max-length": 1000, "queue-leader-locator": "balanced"})
	v.Do(http.MethodPut, "operator-policies/"+v.Name+"/plan", map[string]any{"pattern": ".*", "apply-to": "queues", "definition": map[string]any{"expires": 3_600_000}})
	line := "topology plan --json -f " + sh.file("first.yml", firstRelease) + api
	var result struct{ Audit []management.Finding }
	rabbittest.Must(t, json.Unmarshal([]byte(sh.run(line, exitAttention, "message-ttl = 300 deletes dead letters", "expires = 3600000 deletes a queue")), &result))

	command := regexp.MustCompile(`^rabbitmqctl set_(operator_)?policy -p ` + v.Name + ` --priority (\d+) --apply-to queues (\S+) '(.*)' '(.*)'$`)
	for _, f := range result.Audit {
		if parts := command.FindStringSubmatch(f.Remedy); parts != nil {
			priority, _ := strconv.Atoi(parts[2])
			v.Do(http.MethodPut, fmt.Sprintf("%spolicies/%s/%s", strings.ReplaceAll(parts[1], "_", "-"), v.Name, parts[3]),
				map[string]any{"pattern": parts[4], "apply-to": "queues", "priority": priority, "definition": json.RawMessage(parts[5])})
		}
	}
	sh.run(line, 0)

	// The broker agrees: a letter outlasts a message that expires from its queue.
	b := rabbittest.Dial(t, v.URL)
	rabbittest.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: "billing.dlq"}, &broker.Message{RoutingKey: "mail"}))
	rabbittest.AwaitDepth(t, b, "mail.dlq", 1)
	rabbittest.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: "mail"}))
	rabbittest.AwaitDepth(t, b, "mail.dlq", 2)
	rabbittest.AwaitDepth(t, b, "billing.dlq", 1)
}

func TestImportedDefinitionsMatchTheirBroker(t *testing.T) {
	sh, v, api := released(t)
	b := rabbittest.Dial(t, v.URL)
	for _, q := range []topology.QueueSpec{
		{Name: "plain"},
		{Name: "${odd}: #name", Arguments: topology.Arguments{"x-max-priority": 5, "x-expires": 600_000, "note": "${HOME}", "code": "007"}},
		{Name: "bounded", Arguments: topology.Arguments{"x-queue-type": "quorum", "x-max-length": 10, "x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"}},
	} {
		q.Durable = true
		rabbittest.Must(t, b.DeclareQueue(t.Context(), q))
	}
	for _, binding := range []topology.BindingSpec{
		{Exchange: "amq.topic", ToExchange: "orders", RoutingKey: "#"},
		{Exchange: "orders", Queue: "${odd}: #name"},
		{Exchange: "orders", Queue: "billing", RoutingKey: "null"},
		{Exchange: "amq.match", Queue: "plain", Arguments: topology.Arguments{"x-match": "any", "n": 3, "yes": "true"}},
	} {
		rabbittest.Must(t, b.Bind(t.Context(), binding))
	}
	export := sh.file("definitions.json", string(v.Do(http.MethodGet, "definitions", nil)))
	sh.run("topology check -f "+export, exitUsage, "warren topology import")
	yaml := sh.run("topology import --vhost "+v.Name+" "+export, 0)
	if strings.Contains(yaml, "password") || strings.Contains(yaml, "warren.delay") {
		t.Errorf("got\n%s", yaml)
	}
	sh.run("topology plan -f "+sh.file("imported.yml", yaml)+api, 0, " 0 missing, 0 conflicting")
}

func TestAPartitionedQueueShowsAsOne(t *testing.T) {
	v, sh := rabbittest.NewVHost(t), shell{t: t}
	t.Setenv("AMQP_URL", v.URL)
	f := " -f " + sh.file("topology.yml", "queues: {billing: {partitions: 12, type: classic, delays: false}}")
	sh.run("topology check"+f, 0, "2 queues")
	sh.run("topology apply"+f, 0, "billing.warren-part-* (12 objects)")
	for _, queue := range []string{"billing", "billing.warren-part-0", "billing.warren-part-11"} {
		sh.run("publish "+queue+" body", 0)
	}
	if output := sh.run("status --json"+f, 0, `"messages": 3`) + sh.run("topology graph"+f, 0); strings.Contains(output, "part") {
		t.Errorf("got %s", output)
	}
}
