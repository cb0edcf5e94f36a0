package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
)

// TestAsAProcess is the command itself, when runUntil starts it.
func TestAsAProcess(*testing.T) {
	if line := os.Getenv("WARREN_TEST_COMMAND"); line != "" {
		os.Args = strings.Fields("warren " + line)
		main()
	}
}

// runUntil runs a command line in a process, and kills that soon after it has
// begun the step. It reports whether it came to that.
func runUntil(t *testing.T, url, line, step string, delay time.Duration) (killed bool) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAsAProcess$")
	cmd.Env = append(os.Environ(), "AMQP_URL="+url, "WARREN_TEST_COMMAND="+line)
	stderr, err := cmd.StderrPipe()
	rabbittest.Must(t, err)
	rabbittest.Must(t, cmd.Start())
	var output []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if output = append(output, lines.Text()); !killed && lines.Text() == "billing: "+step {
			time.Sleep(delay)
			killed = cmd.Process.Kill() == nil
		}
	}
	if err := cmd.Wait(); err != nil && !killed {
		t.Fatalf("%v:\n%s", err, strings.Join(output, "\n"))
	}
	return killed
}

func TestMigrateKilledAtEveryStep(t *testing.T) {
	const backlog = 100_000
	v, sh := rabbittest.NewVHost(t), shell{t: t}
	old, err := file.Parse("old", []byte(`
exchanges: {orders: {}}
queues: {billing: {type: classic, delays: false}}
bindings: {all: {exchange: orders, queue: billing, routing-key: "#"}}`))
	rabbittest.Must(t, err)
	line := "topology migrate --yes --management-url " + v.ManagementURL() + " -f " + sh.file("new.yml", `
exchanges: {orders: {}}
queues: {billing: {delays: false}}
bindings: {all: {exchange: orders, queue: billing, routing-key: "#"}}`)

	publisher, published := rabbittest.Dial(t, v.URL), 0
	rabbittest.Must(t, topology.Declare(t.Context(), publisher, old.Topology))
	publish := func(n int) error {
		msgs := make([]*broker.Message, n)
		for i := range msgs {
			msgs[i] = &broker.Message{Exchange: "orders", RoutingKey: "order.placed", ID: strconv.Itoa(published + i)}
		}
		published += n
		return publisher.Publish(t.Context(), msgs...)
	}
	rabbittest.Must(t, publish(backlog))

	// The handler is slow during the migration, so that the queue keeps its backlog.
	migrating, migrated := context.WithCancel(t.Context())
	defer migrated()
	var next atomic.Int64
	var mistake atomic.Value
	router := warren.NewRouter(rabbittest.Dial(t, v.URL), old.Topology, warren.Logger(rabbittest.Logger(t)))
	router.HandleFunc("billing", func(_ context.Context, m *warren.Message) error {
		if migrating.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		if n, _ := strconv.ParseInt(m.ID, 10, 64); !next.CompareAndSwap(n, n+1) && n > next.Load() {
			mistake.CompareAndSwap(nil, fmt.Sprintf("message %d came before message %d", n, next.Load()))
		}
		return nil
	})
	rabbittest.Run(t, router)
	var publishing errgroup.Group
	publishing.Go(func() (err error) {
		for ; err == nil && migrating.Err() == nil; time.Sleep(5 * time.Millisecond) {
			err = publish(2)
		}
		return err
	})

	for _, kill := range []struct {
		step  string
		delay time.Duration
	}{
		{"waiting for routers", 10 * time.Millisecond}, {"taking over the bindings", 10 * time.Millisecond},
		{"moving messages aside", 300 * time.Millisecond}, {"moving messages aside", 0}, {"making the new queue", 5 * time.Millisecond},
		{"moving messages back", 300 * time.Millisecond}, {"moving messages back", 0}, {"catching up", 0},
		{"switching to the new queue", 0}, {"switching to the new queue", 100 * time.Millisecond}, {"tidying up", 0},
	} {
		if !runUntil(t, v.URL, line, kill.step, kill.delay) {
			t.Fatalf("the command ended before %q", kill.step)
		}
	}
	runUntil(t, v.URL, line, "", 0)
	migrated()
	rabbittest.Must(t, publishing.Wait())
	rabbittest.Eventually(t, "every message is handled", func() bool { return next.Load() == int64(published) || mistake.Load() != nil })
	if mistake.Load() != nil {
		t.Fatal(mistake.Load())
	}
	t.Setenv("AMQP_URL", v.URL)
	sh.run(line, 0, "No queue needs migrating.")
}
