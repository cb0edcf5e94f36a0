package warren_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// The permissions here are those that docs/production.md gives.
func TestABrokerThatIsAlreadyInUse(t *testing.T) {
	vhost := rt.NewVHost(t)
	admin := rt.Dial(t, vhost.URL)
	for _, name := range []string{"legacy", "legacy-failed"} {
		rt.Must(t, admin.DeclareQueue(t.Context(), topology.QueueSpec{Name: name, Durable: true}))
	}
	vhost.Policy("legacy", "^legacy$", map[string]any{"dead-letter-exchange": "", "dead-letter-routing-key": "legacy-failed", "max-length": 1000})
	legacy := topology.Queue{External: new(true), DeadLetterTo: topology.DeadLetterTarget{Queue: "legacy-failed"}}
	managed := topology.Config{Queues: map[string]topology.Queue{"legacy": legacy}}

	router := func(c topology.Config, queue, configure, write, read string) *warren.Router {
		_, url := vhost.User(configure, write, read)
		r := warren.NewRouter(rt.Dial(t, url), c, warren.Logger(rt.Logger(t)))
		r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 2, Initial: time.Millisecond})...)
		r.HandleFunc(queue, func(context.Context, *warren.Message) error { return errors.New("declined") })
		return r
	}
	refused := func(r *warren.Router, says string) {
		t.Helper()
		if err := r.Run(t.Context()); !errors.Is(err, topology.ErrAccessRefused) || !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("want a refusal that says %q, got %v", says, err)
		}
	}
	works := func(r *warren.Router, queue, dlq string) {
		t.Helper()
		stop := rt.Run(t, r)
		rt.Must(t, admin.Publish(t.Context(), &warren.Message{RoutingKey: queue}))
		if m := rt.Take(t, admin, dlq, 1)[0]; m.Headers[broker.HeaderFailedAttempts] != int64(2) || m.Headers[broker.HeaderException] != "declined" {
			t.Errorf("dead letter: %+v", m)
		}
		rt.Must(t, stop())
	}

	refused(router(managed, "legacy", "^$", ".*", ".*"), "set Delays to false")
	legacy.Delays = new(false)
	works(router(topology.Config{Queues: map[string]topology.Queue{"legacy": legacy}}, "legacy", "^$", `^amq\.default$`, "^legacy$"), "legacy", "legacy-failed")

	rt.Must(t, topology.Declare(t.Context(), admin, managed))
	refused(router(managed, "legacy", "^$", `^amq\.default$`, "^legacy$"), "cannot send retries")
	refused(router(managed, "legacy", "^$", `^warren\.`, "^legacy$"), "cannot send dead letters")
	refused(router(managed, "legacy", "^$", ".*", "^$"), `route "legacy"`)
	works(router(managed, "legacy", "^$", `^(warren\.delay\..*|amq\.default)$`, "^legacy$"), "legacy", "legacy-failed")

	own := topology.Config{Queues: map[string]topology.Queue{"billing": {}}}
	refused(router(own, "billing", "^$", ".*", ".*"), "mark the queue External")
	const mine = `^(billing.*|warren\..*|amq\.default)$`
	works(router(own, "billing", mine, mine, mine), "billing", "billing.dlq")
	own.External = new(true)
	works(router(own, "billing", "^$", `^(warren\..*|amq\.default)$`, "^billing$"), "billing", "billing.dlq")
}
