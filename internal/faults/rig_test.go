package faults

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/topology"
)

// rig is a router in the test's own process, behind a proxy, in which the test
// writes the handlers.
type rig struct {
	*warren.Router
	t     *testing.T
	proxy *proxy
	conn  *broker.Conn // the router's
	admin *broker.Conn // the test's, which no fault touches
	log   *transcript
}

// newRig connects to the shared node as amqpURL says.
func newRig(t *testing.T, amqpURL string, c topology.Config, opts ...broker.Option) *rig {
	return newRigOn(t, sharedNode(t), amqpURL, c, opts...)
}

func newRigOn(t *testing.T, node *servers.RabbitMQ, amqpURL string, c topology.Config, opts ...broker.Option) *rig {
	g := &rig{t: t, proxy: newProxy(t, address(node)), log: newTranscript(t)}
	g.admin = rt.Dial(t, amqpURL, broker.Config{Username: "guest", Password: "guest"})
	g.conn = rt.Dial(t, amqpURL, append(opts, broker.Config{Addresses: []string{g.proxy.address}, Logger: g.log.logger()})...)
	g.Router = warren.NewRouter(g.conn, c, warren.Logger(g.log.logger()), warren.DrainTimeout(time.Second))
	return g
}

func newVHost(t *testing.T) *rt.VHost {
	sharedNode(t)
	return rt.NewVHost(t)
}

// unique returns a name for a queue or exchange. It goes when its node does.
func unique(kind string) string { return fmt.Sprintf("%s%d", kind, rand.Uint32()) }

func queues(names ...string) topology.Config {
	c := topology.Config{Queues: map[string]topology.Queue{}}
	for _, name := range names {
		c.Queues[name] = topology.Queue{}
	}
	return c
}

func (g *rig) send(queue string, bodies ...string) {
	g.t.Helper()
	msgs := make([]*broker.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = &broker.Message{RoutingKey: queue, Body: []byte(body)}
	}
	rt.Must(g.t, g.admin.Publish(g.t.Context(), msgs...))
}

// sendOnceRouted publishes as soon as the exchange leads to a queue.
func (g *rig) sendOnceRouted(exchange, key, body string) {
	g.t.Helper()
	rt.Eventually(g.t, exchange+" routes "+key, func() bool {
		return g.admin.Publish(g.t.Context(), &broker.Message{Exchange: exchange, RoutingKey: key, Body: []byte(body)}) == nil
	})
}

func (g *rig) route(id string) warren.RouteHealth {
	routes := g.Health().Routes
	return routes[slices.IndexFunc(routes, func(r warren.RouteHealth) bool { return r.ID == id })]
}

func (g *rig) awaitReady() {
	g.t.Helper()
	rt.Eventually(g.t, "health is ready", func() bool { return g.Health().Ready })
}

// probe returns the health handler's answer.
func (g *rig) probe(path string) (status int, body string) {
	w := httptest.NewRecorder()
	g.HealthHandler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// expectUnready checks that a readiness probe fails and says why, and that a
// liveness probe still passes.
func (g *rig) expectUnready(why string) {
	g.t.Helper()
	if status, body := g.probe("/ready"); status != http.StatusServiceUnavailable || !strings.Contains(body, why) {
		g.t.Errorf("readiness is %d %s, want 503 and %q", status, body, why)
	}
	if status, _ := g.probe("/livez"); status != http.StatusOK {
		g.t.Errorf("liveness is %d", status)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// slack is what a loaded machine may add to a deadline.
const slack = 3 * time.Second

func within(t *testing.T, what string, limit time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	if f(); time.Since(start) > limit+slack {
		t.Errorf("%s took %v, want at most %v", what, time.Since(start), limit)
	}
}
