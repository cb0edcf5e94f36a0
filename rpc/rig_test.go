package rpc_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a caller and a server, each with a connection of its own.
type rig struct {
	*testing.T
	caller, server broker.Broker
	client         *rpc.Client
	name           string // of the queue, and of an exchange that sends it every key
	queue          topology.Queue
	chain          []warren.Middleware
}

func newRig(t *testing.T, caller, server broker.Broker, name string) *rig {
	g := &rig{T: t, caller: caller, server: server, client: rpc.NewClient(caller), name: name, chain: middleware.Standard()}
	t.Cleanup(func() { g.must(g.client.Close()) })
	return g
}

func outgoing() broker.Option { return broker.Use(middleware.Outgoing()...) }

// inMemory runs test on a fake clock.
func inMemory(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		server := memory.New(outgoing())
		caller := server.Connect(outgoing())
		t.Cleanup(func() { _, _ = caller.Close(), server.Close() })
		test(newRig(t, caller, server, "prices"))
	})
}

func onRabbitMQ(t *testing.T) *rig {
	name, url := rabbittest.Name(t), rabbittest.URL(t)
	return newRig(t, rabbittest.Dial(t, url, outgoing()), rabbittest.Dial(t, url, outgoing()), name)
}

func onBoth(t *testing.T, test func(*rig)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { inMemory(t, test) })
	t.Run("rabbitmq", func(t *testing.T) { test(onRabbitMQ(t)) })
}

func (g *rig) topology() topology.Config {
	return topology.Config{
		Exchanges: map[string]topology.Exchange{g.name: {}},
		Queues:    map[string]topology.Queue{g.name: g.queue},
		Bindings:  map[string]topology.Binding{g.name: {Exchange: g.name, Queue: g.name, RoutingKey: "#"}},
	}
}

func (g *rig) serve(h warren.Handler, opts ...warren.RouteOption) (stop func() error) {
	r := warren.NewRouter(g.server, g.topology(), warren.Logger(rabbittest.Logger(g)))
	r.Use(g.chain...)
	r.Handle(g.name, h, opts...)
	return rabbittest.Run(g, r)
}

func (g *rig) to() broker.Message { return broker.Message{RoutingKey: g.name} }

func (g *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(g.Context(), d)
	g.Cleanup(cancel)
	return ctx
}

func call[Resp any](g *rig, req any) (Resp, error) {
	return rpc.Call[Resp](g.within(rabbittest.Patience), g.client, g.to(), req)
}

// left waits until the queue is empty, and its dead-letter queue has this depth.
func (g *rig) left(dead int) {
	g.Helper()
	rabbittest.AwaitDepth(g, g.server, g.name, 0)
	rabbittest.AwaitDepth(g, g.server, g.name+".dlq", dead)
}

func (g *rig) must(err error) {
	g.Helper()
	rabbittest.Must(g, err)
}

func (g *rig) is(err error, want ...error) {
	g.Helper()
	for _, want := range want {
		if !errors.Is(err, want) {
			g.Errorf("got error %v, want %v", err, want)
		}
	}
}

// failed returns the message of the handler's failure.
func (g *rig) failed(err error) string {
	g.Helper()
	failure, ok := errors.AsType[*rpc.Error](err)
	if !ok {
		g.Fatalf("got error %v, want an *rpc.Error", err)
	}
	return failure.Message
}

func double(_ context.Context, n int) (int, error) { return 2 * n, nil }

// doubles checks that a call to double works.
func (g *rig) doubles() {
	g.Helper()
	if got, err := call[int](g, 21); got != 42 || err != nil {
		g.Errorf("got %d, %v; want 42", got, err)
	}
}
