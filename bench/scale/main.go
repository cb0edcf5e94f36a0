// Command scale times each feature through the library, the warren command and
// the console, at a usual size and at ten times that. Run it from bench/. It
// declares thousands of queues, so it wants a throwaway broker: unset AMQP_URL.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

var only = flag.String("run", "", "run only the cases whose name matches this `pattern`")

// lab runs one case at one size, and keeps the time of each step.
type lab struct {
	ctx      context.Context
	url, dir string
	b        *broker.Conn

	steps   []string
	seconds []float64
}

func main() {
	if os.Getenv("AMQP_URL") != "" {
		fmt.Fprintln(os.Stderr, "scale: unset AMQP_URL; this would leave thousands of queues on that broker")
		os.Exit(2)
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	rig.Main(func(ctx context.Context, url string) {
		dir := rig.Must(os.MkdirTemp("", "scale"))
		defer os.RemoveAll(dir)
		rig.Must(exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", dir, "./cmd/warren").Output())
		b := rig.Must(broker.Dial(ctx, url, broker.Use(middleware.Outgoing()...)))
		defer b.Close()
		for _, c := range cases {
			if !regexp.MustCompile(*only).MatchString(c.name) {
				continue
			}
			usual, large := &lab{ctx: ctx, url: url, dir: dir, b: b}, &lab{ctx: ctx, url: url, dir: dir, b: b}
			c.run(usual, c.usual)
			c.run(large, 10*c.usual)
			w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintf(w, "\n%s\t%d\t%d\tratio\n", c.name, c.usual, 10*c.usual)
			for i, step := range usual.steps {
				fmt.Fprintf(w, "%s\t%.3f s\t%.3f s\t%.1f\n", step, usual.seconds[i], large.seconds[i], large.seconds[i]/usual.seconds[i])
			}
			rig.Check(w.Flush())
		}
	})
}

func (l *lab) time(step string, f func()) {
	start := time.Now()
	f()
	l.steps, l.seconds = append(l.steps, step), append(l.seconds, time.Since(start).Seconds())
}

// command times the warren command.
func (l *lab) command(name string, args ...string) {
	l.time("warren "+name, func() {
		cmd := exec.CommandContext(l.ctx, filepath.Join(l.dir, "warren"), append(strings.Fields(name), args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = l.dir, append(os.Environ(), "AMQP_URL="+l.url), os.Stderr
		rig.Check(cmd.Run())
	})
}

// page times what the console's page does when it opens on a queue.
func (l *lab) page(c topology.Config, name, queue string, do func(consoleclient.Client) error) {
	server := console.New(l.b, rig.Must(c.Resolve()))
	defer server.Close()
	l.time("console, "+name, func() { rig.Check(do(consoleclient.Client{Console: server, Queue: queue})) })
}

// start runs a router with h on each queue, and returns once it is ready.
func (l *lab) start(c topology.Config, h warren.HandlerFunc) (stop func()) {
	r := warren.NewRouter(l.b, c)
	r.Use(middleware.Standard()...)
	for id := range c.Queues {
		r.Handle(id, h)
	}
	ctx, cancel := context.WithCancel(l.ctx)
	ended := make(chan error, 1)
	go func() { ended <- r.Run(ctx) }()
	select {
	case <-r.Ready():
	case err := <-ended:
		rig.Check(errors.Join(err, ctx.Err()))
	}
	return func() {
		cancel()
		rig.Check(<-ended)
	}
}
