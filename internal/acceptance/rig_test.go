package acceptance

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
)

var errDeclined = errors.New("declined")

// rig is one queue, and a connection for the test to publish and look through.
type rig struct {
	*broker.Conn
	t     *testing.T
	url   string
	queue string
	spec  topology.Queue // what the next instance declares
}

// newRig runs the test in parallel, with a queue like q on the broker under test.
func newRig(t *testing.T, q topology.Queue) *rig {
	t.Parallel()
	return newRigAt(t, rt.URL(t), rt.Name(t), q)
}

func newRigAt(t *testing.T, url, queue string, q topology.Queue) *rig {
	g := &rig{rt.Dial(t, url), t, url, queue, q}
	rt.Must(t, topology.Declare(t.Context(), g, g.config()))
	return g
}

// forBothTypes runs test with a quorum queue and with a classic one.
func forBothTypes(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) { test(t, newRig(t, topology.Queue{Type: kind})) })
	}
}

func (g *rig) config() topology.Config {
	return topology.Config{Queues: map[string]topology.Queue{g.queue: g.spec}}
}

func (g *rig) send(bodies ...string) {
	g.t.Helper()
	msgs := make([]*warren.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = &warren.Message{RoutingKey: g.queue, Body: []byte(body)}
	}
	rt.Must(g.t, g.Publish(g.t.Context(), msgs...))
}

// left waits until the queue and its dead-letter queue have these depths.
func (g *rig) left(ready, dead int) {
	g.t.Helper()
	rt.AwaitDepth(g.t, g, g.queue, ready)
	rt.AwaitDepth(g.t, g, g.queue+".dlq", dead)
}

func (g *rig) deadLetters() int {
	g.t.Helper()
	state, err := g.InspectQueue(g.t.Context(), g.queue+".dlq")
	rt.Must(g.t, err)
	return state.Messages
}

// instance is one process of a service, with a connection of its own.
type instance struct {
	*warren.Router
	t    *testing.T
	conn *broker.Conn
	log  routetest.Log // its warnings and errors
	stop func() error  // set by start

	mu          sync.Mutex
	mostReturns int // of any message delivered to it
}

// instance returns an instance that has no handler yet.
func (g *rig) instance(opts ...warren.Option) *instance {
	in := &instance{t: g.t, conn: rt.Dial(g.t, g.url)}
	log := slog.New(slog.NewTextHandler(in, &slog.HandlerOptions{Level: slog.LevelWarn}))
	in.Router = warren.NewRouter(returnCounter{in.conn, in}, g.config(), append([]warren.Option{warren.Logger(log)}, opts...)...)
	g.t.Cleanup(func() {
		if lines := in.log.All(); g.t.Failed() {
			g.t.Logf("health: %+v\nthe log ends:\n%s", in.Health().Routes, strings.Join(lines[max(len(lines)-10, 0):], ""))
		}
	})
	return in
}

// Write takes a line of the router's log.
func (in *instance) Write(line []byte) (int, error) {
	in.log.Add(string(line))
	return len(line), nil
}

func (in *instance) start() *instance {
	in.t.Helper()
	in.stop = rt.Run(in.t, in)
	return in
}

func (in *instance) stopCleanly() {
	in.t.Helper()
	rt.Must(in.t, in.stop())
}

// crash closes the connection under the router, which is all that the broker sees of a crash.
func (in *instance) crash() {
	_ = in.conn.Close()
	_ = in.stop() // it may complain of the closed connection
}

func (in *instance) route() warren.RouteHealth { return in.Health().Routes[0] }

func (in *instance) await(state warren.RouteState) {
	in.t.Helper()
	rt.Eventually(in.t, "the route is "+string(state), func() bool { return in.route().State == state })
}

func (in *instance) returns() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.mostReturns
}

// returnCounter notes the delivery counts of what an instance receives from the test's queues.
type returnCounter struct {
	*broker.Conn
	in *instance
}

func (c returnCounter) Consume(ctx context.Context, queue string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	if strings.HasPrefix(queue, "warren.") { // all tests share these, and other tests leave messages there
		return c.Conn.Consume(ctx, queue, window, deliver)
	}
	return c.Conn.Consume(ctx, queue, window, func(d *broker.Delivery) {
		c.in.mu.Lock()
		c.in.mostReturns = max(c.in.mostReturns, d.Returns)
		c.in.mu.Unlock()
		deliver(d)
	})
}

// slowJob is a handler that keeps the message "slow" until it is told to finish,
// and lists every message that it has handled.
type slowJob struct {
	routetest.Log
	began, finish chan struct{}
}

func newSlowJob() *slowJob {
	return &slowJob{began: make(chan struct{}, 100), finish: make(chan struct{})}
}

func (s *slowJob) Handle(ctx context.Context, m *warren.Message) error {
	if string(m.Body) == "slow" {
		s.began <- struct{}{}
		select {
		case <-s.finish:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.Log.Handle(ctx, m)
}

// keyed returns n bodies of the form "key:number", which take the keys in turn.
// The numbers begin at from.
func keyed(keys, from, n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa((from+i)%keys) + ":" + strconv.Itoa(from+i)
	}
	return bodies
}

func keyOf(body string) string {
	key, _, _ := strings.Cut(body, ":")
	return key
}

var byKey = warren.OrderBy(func(m *warren.Message) string { return keyOf(string(m.Body)) })

// firstTimes returns entries without their repeats.
func firstTimes(entries []string) (firsts []string) {
	seen := map[string]bool{}
	for _, e := range entries {
		if !seen[e] {
			seen[e], firsts = true, append(firsts, e)
		}
	}
	return firsts
}

// inKeyOrder waits until log has every one of sent, and checks that the messages of
// each key were first handled in the order of sent.
func inKeyOrder(t *testing.T, log *routetest.Log, sent []string) {
	t.Helper()
	rt.Eventually(t, "every message is handled", func() bool { return len(log.All()) >= len(sent) && len(firstTimes(log.All())) >= len(sent) })
	group := func(bodies []string) map[string][]string {
		groups := map[string][]string{}
		for _, body := range bodies {
			groups[keyOf(body)] = append(groups[keyOf(body)], body)
		}
		return groups
	}
	got := group(firstTimes(log.All()))
	for key, want := range group(sent) {
		if routetest.Equal(t, got[key], want...); t.Failed() {
			t.FailNow()
		}
	}
}

// eachOf makes a batch handler that gives h the messages in order, and stops at an error.
func eachOf(h warren.HandlerFunc) func(context.Context, []*warren.Message) error {
	return func(ctx context.Context, batch []*warren.Message) error {
		for _, m := range batch {
			if err := h(ctx, m); err != nil {
				return err
			}
		}
		return nil
	}
}
