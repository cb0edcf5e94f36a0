package faults

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// twoSteps takes a retry through the delay queues of 250 and 125 ms.
const twoSteps = 3*topology.DelayStep - 10*time.Millisecond

// retryThenFail sends a message round the whole topology.
func retryThenFail(after time.Duration) warren.HandlerFunc {
	return func(_ context.Context, m *warren.Message) error {
		if m.Attempt == 1 {
			return warren.RetryAfter(errDeclined, after)
		}
		return errDeclined
	}
}

func workAndOther() topology.Config {
	c := queues("work", "other")
	c.Exchanges = map[string]topology.Exchange{"in": {}}
	c.Bindings = map[string]topology.Binding{"all": {Exchange: "in", Queue: "work", RoutingKey: "#"}}
	return c
}

// bystander runs the route "other", and returns a check that it is undisturbed.
func (g *rig) bystander() (check func()) {
	got := make(chan string, 10)
	g.HandleFunc("other", func(_ context.Context, m *warren.Message) error { got <- string(m.Body); return nil })
	return func() {
		g.t.Helper()
		body := unique("ping")
		g.send("other", body)
		expect(g.t, "the other route's message", rt.Receive(g.t, got), body)
		expect(g.t, "the other route's error", g.route("other").LastError, "")
		expect(g.t, "reconnects", g.conn.Status().Reconnects, 0)
	}
}

func TestWhatIsDeletedIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	g := newRig(t, v.URL, workAndOther())
	g.HandleFunc("work", retryThenFail(twoSteps))
	undisturbed := g.bystander()
	rt.Run(t, g)
	for _, object := range []string{
		"queues/work", "queues/work.dlq", "exchanges/in", "exchanges/warren.dlx",
		"queues/warren.delay.250ms", "exchanges/warren.delay.250ms", // where a retry enters
		"queues/warren.delay.125ms", "queues/warren.delay.to.work", // further on its way
	} {
		kind, name, _ := strings.Cut(object, "/")
		start := time.Now()
		v.Do(http.MethodDelete, kind+"/"+v.Name+"/"+name, nil)
		undisturbed()
		g.sendOnceRouted("in", "key", object)
		rt.Eventually(t, "a dead letter arrives after deleting "+object, func() bool {
			state, _ := g.admin.InspectQueue(t.Context(), "work.dlq")
			return state.Messages > 0
		})
		expect(t, "the dead letter", string(rt.Take(t, g.admin, "work.dlq", 1)[0].Body), object)
		if !ladder.Owns(name) { // the next retry makes those, as on first need
			rt.Eventually(t, "the log names "+name, func() bool { return strings.Contains(g.log.String(), "names=["+name+"]") })
		}
		g.awaitReady()
		t.Logf("%s: a message was through after %v", object, time.Since(start).Round(time.Millisecond))
	}
	undisturbed()
}

func TestWithDeclaringOffHealthNamesWhatIsMissingAndTheMessageStays(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := workAndOther()
	c.External = new(true)
	g := newRig(t, v.URL, c)
	declare := func() { rt.Must(t, topology.Declare(t.Context(), g.admin, workAndOther())) }
	declare()
	g.HandleFunc("work", retryThenFail(15*topology.DelayStep)) // starts at the 1 s queue, even after slow look-ups
	undisturbed := g.bystander()
	rt.Run(t, g)
	for _, name := range []string{"work.dlq", "warren.delay.1s", "work"} {
		v.Do(http.MethodDelete, "queues/"+v.Name+"/"+name, nil)
		if name != "work" {
			g.send("work", name)
			rt.Eventually(t, "the message is held", func() bool { return g.route("work").Stuck == 1 })
		}
		rt.Eventually(t, "health names "+name, func() bool { return strings.Contains(g.Health().Topology, strconv.Quote(name)) })
		g.expectUnready("declaring it is switched off")
		if _, err := g.admin.InspectQueue(t.Context(), name); !errors.Is(err, topology.ErrNotFound) {
			t.Fatalf("%s was declared: %v", name, err)
		}
		undisturbed()
		if declare(); name == "work" {
			g.send("work", name)
		}
		expect(t, "the dead letter", string(rt.Take(t, g.admin, "work.dlq", 1)[0].Body), name)
		g.awaitReady()
	}
}

func TestDelayedMessagesForADeletedAndAFullQueue(t *testing.T) {
	t.Parallel()
	const each, delay = 100, 5 * time.Second
	v := newVHost(t)
	g := newRig(t, v.URL, queues("other"))
	late := make(chan time.Duration, 1)
	var due atomic.Pointer[time.Time]
	g.HandleFunc("other", func(_ context.Context, m *warren.Message) error {
		if m.Attempt == 1 {
			due.Store(new(time.Now().Add(twoSteps)))
			return warren.RetryAfter(nil, twoSteps)
		}
		late <- time.Since(*due.Load())
		return nil
	})
	rt.Run(t, g)
	targets := queues("deleted", "full")
	targets.DefaultQueue.MaxLength = 2 * each
	rt.Must(t, topology.Declare(t.Context(), g.admin, targets))
	fillers := 0
	rt.Eventually(t, "the queue is full", func() bool {
		err := g.admin.Publish(t.Context(), &broker.Message{RoutingKey: "full"})
		if err == nil {
			fillers++
		}
		return errors.Is(err, broker.ErrRefused)
	})

	var msgs []*broker.Message
	for n := range each {
		for queue := range targets.Queues {
			// The odd step takes them through the same delay queues as the retries.
			msgs = append(msgs, &broker.Message{RoutingKey: queue, ID: strconv.Itoa(n), Delay: delay + twoSteps})
		}
	}
	rt.Must(t, g.admin.Publish(t.Context(), msgs...))
	sent := time.Now()
	v.Do(http.MethodDelete, "queues/"+v.Name+"/deleted", nil)
	var latest time.Duration
	for time.Since(sent) < delay+3*time.Second {
		g.send("other", "retry me")
		latest = max(latest, rt.Receive(t, late))
	}
	// Held up behind the others, one would be ten seconds late.
	if t.Logf("the latest retry of another queue was %v late", latest); latest > slack {
		t.Error("too late")
	}
	rt.AwaitDepth(t, g.admin, "full", fillers)

	rt.Take(t, g.admin, "full", fillers)
	rt.Must(t, topology.Declare(t.Context(), g.admin, targets))
	for queue := range targets.Queues {
		for ids := map[string]bool{}; len(ids) < each; {
			for _, m := range rt.Take(t, g.admin, queue, each-len(ids)) {
				ids[m.ID] = true
			}
		}
	}
}
