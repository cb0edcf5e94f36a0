package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
)

var cases = []struct {
	name  string
	usual int
	run   func(*lab, int)
}{
	{"bytes in each of 50 bodies", 8 << 20 / 10, func(l *lab, size int) { l.failures(50, size) }},
	{"failing messages", 100_000, func(l *lab, n int) { l.failures(n, 256) }},
	{"delayed messages", 100_000, (*lab).delays},
	{"added routes", 100, (*lab).added},
	{"queues, at five lines of YAML each", 100, (*lab).queues}, // last, as they stay
}

func succeed(context.Context, *warren.Message) error { return nil }

func (l *lab) declare() (string, topology.Config) {
	queue := "scale." + rand.Text()[:8]
	c := topology.Config{Queues: map[string]topology.Queue{queue: {}}}
	rig.Check(topology.Declare(l.ctx, l.b, c))
	return queue, c
}

func (l *lab) publish(m broker.Message, n int) {
	for batch := make([]*broker.Message, 1000); n > 0; n -= len(batch) {
		batch = batch[:min(n, len(batch))]
		for i := range batch {
			batch[i] = &m
		}
		rig.Check(l.b.Publish(l.ctx, batch...))
	}
}

func (l *lab) until(done func() bool) {
	for !done() {
		rig.Check(l.ctx.Err())
		time.Sleep(5 * time.Millisecond)
	}
}

func (l *lab) consume(c topology.Config, n int) {
	var handled atomic.Int64
	defer l.start(c, func(context.Context, *warren.Message) error { handled.Add(1); return nil })()
	l.until(func() bool { return handled.Load() >= int64(n) })
}

// failures takes n messages to the dead-letter queue and back.
func (l *lab) failures(n, size int) {
	queue, c := l.declare()
	dlq, body := queue+".dlq", make([]byte, size)
	_, _ = rand.Read(body)
	l.time("publish", func() { l.publish(broker.Message{RoutingKey: queue, Body: body}, n) })
	l.time("fail and dead-letter", func() {
		defer l.start(c, func(context.Context, *warren.Message) error { return warren.Permanent(errors.New("declined")) })()
		l.until(func() bool { return rig.Must(l.b.InspectQueue(l.ctx, dlq)).Messages >= n })
	})
	l.command("dlq list", dlq)
	l.command("dlq show", dlq)
	l.page(c, "look", dlq, func(page consoleclient.Client) error { return page.Look(l.ctx) })
	l.command("dlq export", dlq, dlq)
	l.command("dlq discard", dlq, "--all", "--yes")
	l.command("dlq import", dlq, dlq)
	l.command("dlq replay", dlq, "--all")
	l.time("consume", func() { l.consume(c, n) })
}

func (l *lab) delays(n int) {
	queue, c := l.declare()
	l.time("publish with a delay of 1 s, and consume", func() {
		l.publish(broker.Message{RoutingKey: queue, Body: make([]byte, 256), Delay: time.Second}, n)
		l.consume(c, n)
	})
}

// added gives each of n tenants a route on a running router, and takes it away.
func (l *lab) added(n int) {
	r := warren.NewRouter(l.b, topology.Config{})
	prefix := "scale." + rand.Text()[:8]
	eachTenant := func(f func(id string) error) func() {
		return func() {
			var group errgroup.Group
			group.SetLimit(64)
			for i := range n {
				group.Go(func() error { return f(fmt.Sprint(prefix, ".", i)) })
			}
			rig.Check(group.Wait())
		}
	}
	ctx, stop := context.WithCancel(l.ctx)
	r.Go(func(ctx context.Context) error {
		defer stop()
		l.time("Add, 64 at a time", eachTenant(func(id string) error {
			return r.Add(ctx, topology.Config{Queues: map[string]topology.Queue{id: {}}}, id, warren.HandlerFunc(succeed))
		}))
		l.time("Remove", eachTenant(func(id string) error { return r.Remove(ctx, id) }))
		return nil
	})
	rig.Check(r.Run(ctx))
}

func (l *lab) queues(n int) {
	var queues, bindings strings.Builder
	for i := range n {
		fmt.Fprintf(&queues, "  q%d:\n    name: scale.%d.%d\n    max-length: 100000\n", i, n, i)
		fmt.Fprintf(&bindings, "  b%d:\n    {exchange: scale, queue: q%d, routing-key: key.%d}\n", i, i, i)
	}
	path := filepath.Join(l.dir, "topology.yml")
	rig.Check(os.WriteFile(path, fmt.Appendf(nil, "exchanges:\n  scale:\nqueues:\n%sbindings:\n%s", &queues, &bindings), 0o600))

	var c topology.Config
	l.time("file.Load", func() { c = rig.Must(file.Load(path)).Topology })
	for _, name := range []string{"topology check", "topology graph", "topology apply", "topology plan", "status"} {
		l.command(name, "-f", path)
	}
	l.page(c, "queues", "", func(page consoleclient.Client) error {
		_, _, err := page.Await(l.ctx, func(o consoleclient.Overview, _ consoleclient.Queue) bool { return o.Counted })
		return err
	})
	var stop func()
	l.time("start a router", func() { stop = l.start(c, succeed) })
	l.time("stop it", stop)
}
