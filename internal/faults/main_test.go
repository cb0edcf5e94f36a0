package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

var (
	long = flag.Bool("long", false, "run the long form")
	seed = flag.Uint64("seed", rand.Uint64N(1e9), "seed of the faults and their times")
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(serviceVariable); spec != "" {
		if err := serviceMain(spec); err != nil {
			fmt.Fprintln(os.Stderr, "service:", err)
			os.Exit(1)
		}
		return
	}
	defer removeShared()
	m.Run()
}

// impatient shortens two waits of the broker's: the minute between checks of
// the consumer timeout, and the three minutes before it tries again to
// dead-letter a message.
const impatient = `[{rabbit, [{channel_tick_interval, 500}, {dead_letter_worker_publisher_confirm_timeout, 10000}]}].`

// shared is the node of the tests that need only one. Those that stop it, alarm
// it or count goroutines do not call t.Parallel, and so have it to themselves.
var shared struct {
	sync.Mutex
	node *servers.RabbitMQ
	tls  tlsListener
}

func sharedNode(t *testing.T) *servers.RabbitMQ {
	t.Helper()
	rt.URL(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.node == nil {
		shared.tls = newTLSListener(t)
		node := &servers.RabbitMQ{Management: true, Advanced: impatient, Config: shared.tls.config}
		if err := node.Start(t.Context()); err != nil {
			node.Remove()
			shared.tls.remove()
			rt.MustStart(t, err)
		}
		// This process's rabbittest now administers that node.
		rt.Must(t, os.Setenv("AMQP_URL", node.URL()))
		rt.Must(t, os.Setenv("WARREN_TEST_MANAGEMENT_URL", node.ManagementURL()))
		shared.node = node
	}
	return shared.node
}

// wholeNode is sharedNode for a test that may leave it broken if it fails.
func wholeNode(t *testing.T) *servers.RabbitMQ {
	t.Cleanup(func() {
		if t.Failed() {
			removeShared()
		}
	})
	return sharedNode(t)
}

func removeShared() {
	shared.Lock()
	defer shared.Unlock()
	if shared.node != nil {
		shared.node.Remove()
		shared.tls.remove()
		shared.node = nil
	}
}

// ownNodes starts a cluster of n nodes in place of the shared one.
func ownNodes(t *testing.T, n int, advanced string) []*servers.RabbitMQ {
	t.Helper()
	rt.URL(t) // skipped along with the other tests that need a broker
	removeShared()
	nodes := make([]*servers.RabbitMQ, n)
	for i := range nodes {
		nodes[i] = &servers.RabbitMQ{Advanced: advanced}
		if i > 0 {
			nodes[i].Peer = nodes[0]
			nodes[i].Config = "cluster_formation.peer_discovery_backend = classic_config\n" +
				"cluster_formation.classic_config.nodes.1 = " + nodes[0].Name
		}
		t.Cleanup(nodes[i].Remove)
		rt.MustStart(t, nodes[i].Start(t.Context()))
	}
	if n > 1 {
		ctl(t, nodes[0], "await_online_nodes", strconv.Itoa(n), "--timeout", "60")
	}
	return nodes
}

// ctl runs rabbitmqctl and returns the fields of each line it prints.
func ctl(t *testing.T, node *servers.RabbitMQ, args ...string) (rows [][]string) {
	t.Helper()
	out, err := node.Ctl(t.Context(), append([]string{"--silent"}, args...)...)
	rt.Must(t, err)
	for line := range strings.Lines(out) {
		if row := strings.Fields(line); len(row) > 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

func leaderOf(t *testing.T, nodes []*servers.RabbitMQ, queue string) *servers.RabbitMQ {
	t.Helper()
	rows := ctl(t, nodes[0], "list_queues", "name", "leader")
	for _, node := range nodes {
		if slices.ContainsFunc(rows, func(row []string) bool { return slices.Equal(row, []string{queue, node.Name}) }) {
			return node
		}
	}
	t.Fatalf("no node leads %s: %v", queue, rows)
	return nil
}

func address(node *servers.RabbitMQ) string { return fmt.Sprintf("127.0.0.1:%d", node.Port) }
