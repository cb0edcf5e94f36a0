// Package routetest runs a test of one route on both brokers.
package routetest

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// Rig is a broker with a queue that no other test uses.
type Rig struct {
	broker.Broker
	Queue string // its id and its name, and that of an exchange which sends it every key

	t      *testing.T
	config topology.Config
}

// Both runs test on the memory broker and on RabbitMQ, with a queue like q.
func Both(t *testing.T, q topology.Queue, test func(*testing.T, *Rig)) {
	t.Helper()
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, Memory(t, q))
	})
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		name := rabbittest.Name(t)
		test(t, New(t, rabbittest.Dial(t, rabbittest.URL(t)), name, q))
	})
}

// Memory returns a memory broker with a queue like q, named "q".
func Memory(t *testing.T, q topology.Queue) *Rig {
	t.Helper()
	b := memory.New()
	t.Cleanup(func() { _ = b.Close() })
	return New(t, b, "q", q)
}

// New declares a queue like q on b.
func New(t *testing.T, b broker.Broker, name string, q topology.Queue) *Rig {
	t.Helper()
	g := &Rig{b, name, t, topology.Config{
		Exchanges: map[string]topology.Exchange{name: {}},
		Queues:    map[string]topology.Queue{name: q},
		Bindings:  map[string]topology.Binding{name: {Exchange: name, Queue: name, RoutingKey: "#"}},
	}}
	rabbittest.Must(t, topology.Declare(t.Context(), b, g.config))
	return g
}

// Router returns a router for the queue that logs warnings to the test.
func (g *Rig) Router(opts ...warren.Option) *warren.Router {
	log := slog.New(slog.NewTextHandler(g.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	return warren.NewRouter(g.Broker, g.config, append([]warren.Option{warren.Logger(log)}, opts...)...)
}

// Send publishes a message with each body.
func (g *Rig) Send(bodies ...string) {
	g.t.Helper()
	msgs := make([]*warren.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = &warren.Message{Exchange: g.Queue, Body: []byte(body)}
	}
	rabbittest.Must(g.t, g.Publish(g.t.Context(), msgs...))
}

// Left waits until the queue and its dead-letter queue have these depths.
func (g *Rig) Left(ready, dead int) {
	g.t.Helper()
	rabbittest.AwaitDepth(g.t, g, g.Queue, ready)
	rabbittest.AwaitDepth(g.t, g, g.Queue+".dlq", dead)
}

// Dead waits for n dead letters and takes them.
func (g *Rig) Dead(n int) []*warren.Message {
	g.t.Helper()
	return rabbittest.Take(g.t, g.Broker, g.Queue+".dlq", n)
}

// Holding waits until the first route of r holds n messages or more.
func (g *Rig) Holding(r *warren.Router, n int) {
	g.t.Helper()
	rabbittest.Eventually(g.t, "the route holds the messages", func() bool { return r.Health().Routes[0].InFlight >= n })
}

// Refused fails the test unless r fails at the start with an error that says want.
func Refused(t *testing.T, r *warren.Router, want string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx) }()
	select {
	case <-r.Ready():
		cancel()
		_ = rabbittest.Receive(t, done)
		t.Errorf("the router started; want an error with %q", want)
	case err := <-done:
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Run: %v; want an error with %q", err, want)
		}
	}
}

// Numbers returns "0", "1" and so on, n of them.
func Numbers(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}

// Log is a list that handlers add to.
type Log struct {
	mu      sync.Mutex
	entries []string
}

// Add appends entries, with none between them.
func (l *Log) Add(entries ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, entries...)
}

// Handle adds the message's body.
func (l *Log) Handle(_ context.Context, m *warren.Message) error {
	l.Add(string(m.Body))
	return nil
}

// All returns the entries so far. They must not be changed.
func (l *Log) All() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries
}

// Await waits for n entries or more, and returns them.
func (l *Log) Await(t *testing.T, n int) []string {
	t.Helper()
	rabbittest.Eventually(t, strconv.Itoa(n)+" messages are handled", func() bool { return len(l.All()) >= n })
	return l.All()
}

// Equal fails the test unless got is want.
func Equal(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Same is [Equal] in any order.
func Same(t *testing.T, got []string, want ...string) {
	t.Helper()
	Equal(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))...)
}

// Bodies returns the body of each message.
func Bodies(msgs []*warren.Message) []string {
	bodies := make([]string, len(msgs))
	for i, m := range msgs {
		bodies[i] = string(m.Body)
	}
	return bodies
}

// Quick is a retry policy of three attempts, with the shortest waits.
var Quick = middleware.RetryPolicy{MaxAttempts: 3, Initial: time.Millisecond, Max: time.Millisecond}
