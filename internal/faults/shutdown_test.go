package faults

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// goroutines returns the stacks that run code from any of these packages.
func goroutines(packages ...string) (stacks []string) {
	buf := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if slices.ContainsFunc(packages, func(p string) bool { return strings.Contains(stack, p+".") }) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func expectNoGoroutines(t *testing.T, packages ...string) {
	t.Helper()
	for deadline := time.Now().Add(slack); len(goroutines(packages...)) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("goroutines are left:\n%s", strings.Join(goroutines(packages...), "\n\n"))
		}
	}
}

func TestThirtyCleanShutdownsOverOneBacklog(t *testing.T) {
	const rounds, backlog, module = 30, 10_000, "warren/warren"
	node := sharedNode(t)
	work := map[route]time.Duration{plain: 40 * time.Millisecond, batched: 80 * time.Millisecond,
		ordered: 8 * time.Millisecond, packed: 3 * time.Millisecond, classic: 8 * time.Millisecond}
	tr := newTrial(t, []*servers.RabbitMQ{node}, service{Routes: allRoutes, Mixed: true, Retry: retryWait, Work: work})
	tr.fill(backlog)
	b := rt.Dial(t, node.URL(), broker.Config{Logger: tr.log.logger()})
	for round := range rounds {
		// Most rounds are too short to get through the window, which wears it out.
		stop := rt.Run(t, tr.service.router(b, tr.log.logger(), tr.record))
		if tr.pause(20 * time.Millisecond); round%5 == 0 {
			tr.pause(400 * time.Millisecond)
		}
		rt.Must(t, stop())
		expectNoGoroutines(t, module)
	}
	if progress := tr.progress(); progress[plain] == 0 || progress[plain] == backlog {
		t.Errorf("the rounds reached %v of %d, so they did not all have a backlog", progress, backlog)
	}
	// The Conn keeps up to 16 channels for declaring, and one for each exchange it has published to.
	channels := ctl(t, node, "list_channels", "prefetch_count", "consumer_count", "messages_unacknowledged", "confirm")
	idle := slices.DeleteFunc(slices.Clone(channels), func(row []string) bool { return !slices.Equal(row[:3], []string{"0", "0", "0"}) })
	if len(idle) < len(channels) || len(channels) > 16+8 {
		t.Errorf("channels are left (prefetch, consumers, unacknowledged, publishing): %v", channels)
	}
	rt.Must(t, b.Close())
	expectNoGoroutines(t, module, module+"/broker", "amqp091-go")

	tr.service.Work = nil
	tr.processes = []*process{tr.instance(0)}
	balance := tr.end(rt.Patience)
	balance.check(t)
	expect(t, "duplicates", balance.duplicated, 0)
}

func TestAHandlerThatIgnoresShutdownIsNamed(t *testing.T) {
	t.Parallel()
	deaf, polite := unique("deaf"), unique("polite")
	g := newRig(t, sharedNode(t).URL(), queues(deaf, polite))
	g.Use(middleware.Standard()...)
	running, causes := make(chan struct{}, 2), make(chan error, 1)
	g.HandleFunc(deaf, func(context.Context, *warren.Message) error {
		running <- struct{}{}
		<-t.Context().Done()
		return nil
	})
	g.HandleFunc(polite, func(ctx context.Context, _ *warren.Message) error {
		running <- struct{}{}
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	stop := rt.Run(t, g)
	for _, queue := range []string{deaf, polite} {
		g.send(queue, "unfinished")
		rt.Receive(t, running)
	}
	within(t, "Run", 3*time.Second, func() {
		if err := fmt.Sprint(stop()); !strings.Contains(err, deaf) || strings.Contains(err, polite) {
			t.Errorf("Run returned %s, want the deaf route named", err)
		}
	})
	expect(t, "the polite handler's context", rt.Receive(t, causes), warren.ErrDrainTimeout)
	for _, queue := range []string{deaf, polite} {
		expect(t, "the attempt of the message given back", rt.Take(t, g.admin, queue, 1)[0].Attempt, 1)
	}
}

func TestAHandlerThatOutlastsTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	queue := unique("work")
	c := queues(queue)
	c.DefaultQueue.Arguments = topology.Arguments{"x-consumer-timeout": 2000}
	g := newRig(t, sharedNode(t).URL(), c)
	g.Use(middleware.Standard()...)
	causes, release, got := make(chan error, 1), make(chan struct{}), make(chan string, 10)
	g.HandleFunc(queue, func(ctx context.Context, m *warren.Message) error {
		if string(m.Body) == "slow" && !m.Redelivered {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			<-release
			return ctx.Err()
		}
		got <- fmt.Sprint(string(m.Body), m.Attempt)
		return nil
	})
	rt.Run(t, g)
	g.send(queue, "slow", "next")
	expect(t, "the handler's context", rt.Receive(t, causes), warren.ErrDeliveryLost)
	rt.Eventually(t, "the route is interrupted", func() bool { return g.route(queue).State == warren.RouteReconnecting })
	g.expectUnready("timed out")
	if g.route(queue).BusySince.IsZero() {
		t.Error("health does not show the handler that is still running")
	}
	close(release)
	expect(t, "handled", rt.Receive(t, got)+" "+rt.Receive(t, got), "slow1 next1")
	g.awaitReady()
	if !strings.Contains(g.log.String(), "timed out") {
		t.Error("the log does not give the cause")
	}
	expect(t, "reconnects", g.conn.Status().Reconnects, 0)
}
