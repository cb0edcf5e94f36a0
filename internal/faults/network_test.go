package faults

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/topology"
)

// There are more cuts than a quorum queue's delivery limit, and each one returns
// all that the service holds.
func TestWorkGoesOnBetweenCutsEveryHalfSecond(t *testing.T) {
	const cuts = 30
	tr := newTrial(t, []*servers.RabbitMQ{sharedNode(t)}, service{Routes: allRoutes, Mixed: true, Retry: retryWait})
	tr.begin(1, 10)
	var worked position
	for range cuts {
		tr.proxies[0].cut()
		from := tr.issued()
		time.Sleep(500 * time.Millisecond)
		for r, reached := range tr.progress() {
			if reached > from[r] {
				worked[r]++
			}
		}
	}
	t.Logf("the routes handled new messages after %v of %d cuts", worked, cuts)
	for _, r := range allRoutes {
		// An ordered route can be held up for as long as the cuts go on, as
		// docs/reliability.md says. It must still balance afterwards.
		if r != ordered && worked[r] < cuts/3 {
			t.Errorf("too few on route %v", r)
		}
	}
	tr.end(rt.Patience).check(t)
}

func TestReconnectingBacksOffWithJitterAndStartsAfreshAfterSuccess(t *testing.T) {
	t.Parallel()
	const outage, clients = 5 * time.Second, 6
	rigs := make([]*rig, clients)
	for i := range rigs {
		rigs[i] = newRig(t, sharedNode(t).URL(), topology.Config{})
	}
	start := time.Now()
	for _, g := range rigs {
		g.proxy.set(refusing)
	}
	time.Sleep(outage)
	var fourteenths []time.Time
	for _, g := range rigs {
		// Two connections, each pausing from 25 ms up to a second, give or take half.
		dials := g.proxy.dialsSince(start)
		if most := 2 * (7 + 2*int(time.Since(start).Seconds()+1)); len(dials) < 14 || len(dials) > most {
			t.Fatalf("%d dials in %v, want 14 to %d", len(dials), time.Since(start), most)
		}
		fourteenths = append(fourteenths, dials[13])
	}
	slices.SortFunc(fourteenths, time.Time.Compare)
	if spread := fourteenths[clients-1].Sub(fourteenths[0]); spread < 30*time.Millisecond {
		t.Errorf("the clients dial in step, within %v", spread)
	}

	g := rigs[0]
	g.proxy.set(working)
	var pauses []time.Duration
	for n := 1; n <= 5; n++ {
		rt.Eventually(t, "it has reconnected for long enough to count as a success", func() bool {
			s := g.conn.Status()
			return s.Connected && s.Reconnects >= n && time.Since(s.Since) > 250*time.Millisecond
		})
		at := time.Now()
		g.proxy.cut()
		rt.Eventually(t, "it dials", func() bool { return len(g.proxy.dialsSince(at)) > 0 })
		pauses = append(pauses, g.proxy.dialsSince(at)[0].Sub(at))
	}
	if median(pauses) >= 500*time.Millisecond { // the least that the longest pause can be
		t.Errorf("after a success it paused %v before dialling", pauses)
	}
}

func TestSilenceIsNoticedOnAConnectionThatWasNeverUsed(t *testing.T) {
	t.Parallel()
	g := newRig(t, sharedNode(t).URL(), topology.Config{}, broker.Config{Heartbeat: heartbeat})
	g.proxy.set(silent)
	rt.Eventually(t, "both connections are given up", func() bool { return g.proxy.open() == 0 })
	if s := g.conn.Status(); s.Connected || !strings.Contains(g.log.String(), "no heartbeat") {
		t.Errorf("status %+v, and the log must name the heartbeat", s)
	}
}

func TestTemporaryQueuesAreDeclaredAgain(t *testing.T) {
	t.Parallel()
	exchange, autoDelete, exclusive := unique("events"), unique("auto"), unique("exclusive")
	g := newRig(t, sharedNode(t).URL(), topology.Config{
		Exchanges: map[string]topology.Exchange{exchange: {AutoDelete: new(true)}},
		Queues:    map[string]topology.Queue{autoDelete: {AutoDelete: new(true)}, exclusive: {Exclusive: new(true)}},
		Bindings: map[string]topology.Binding{
			autoDelete: {Exchange: exchange, Queue: autoDelete, RoutingKey: autoDelete},
			exclusive:  {Exchange: exchange, Queue: exclusive, RoutingKey: exclusive},
		},
	}, broker.Config{Heartbeat: heartbeat})
	var seen sync.Map
	for _, queue := range []string{autoDelete, exclusive} {
		g.HandleFunc(queue, func(_ context.Context, m *warren.Message) error {
			seen.Store(m.Queue+string(m.Body), true)
			return nil
		})
	}
	rt.Run(t, g)
	for round := range 6 {
		if round == 5 { // the broker holds the exclusive queue until it too has noticed
			g.proxy.set(silent)
			g.proxy.set(working)
		} else {
			g.proxy.cut()
		}
		rt.Eventually(t, "it reconnects", func() bool {
			return g.conn.Status().Reconnects > round && g.conn.Status().Connected && g.proxy.silenced() == 0
		})
		g.awaitReady()
		// A temporary queue's messages go with it, so one may have to be sent again.
		within(t, "getting messages through", time.Second, func() {
			for _, queue := range []string{autoDelete, exclusive} {
				rt.Eventually(t, queue+" gets a message", func() bool {
					g.sendOnceRouted(exchange, queue, strconv.Itoa(round))
					_, ok := seen.Load(queue + strconv.Itoa(round))
					return ok
				})
			}
		})
	}
}

// The first delivery on each channel has tag 1. If the late success of the first
// handler reached the second channel, it would acknowledge a message still in use.
func TestAHandlerThatOutlivesItsConnectionSettlesNothing(t *testing.T) {
	t.Parallel()
	queue := unique("work")
	g := newRig(t, sharedNode(t).URL(), queues(queue))
	type call struct {
		ctx     context.Context
		body    string
		release chan struct{}
	}
	calls := make(chan call, 10)
	g.HandleFunc(queue, func(ctx context.Context, m *warren.Message) error {
		c := call{ctx, string(m.Body), make(chan struct{})}
		calls <- c
		select {
		case <-c.release:
		case <-t.Context().Done():
		}
		return nil
	}, warren.Concurrency(3), warren.Prefetch(3))
	rt.Run(t, g)

	g.send(queue, "held")
	first := rt.Receive(t, calls)
	g.proxy.cut()
	second := rt.Receive(t, calls)
	expect(t, "the first handler's context", context.Cause(first.ctx), warren.ErrDeliveryLost)
	close(first.release)
	rt.Eventually(t, "the first handler has returned", func() bool { return g.route(queue).InFlight == 1 })

	// The fourth arrives only once the broker has read an acknowledgement sent after the stale one.
	g.send(queue, "2", "3", "4")
	for range 3 {
		close(rt.Receive(t, calls).release)
	}
	g.proxy.cut()
	rt.Receive(t, second.ctx.Done())
	close(second.release)
	for c := rt.Receive(t, calls); c.body != "held"; c = rt.Receive(t, calls) {
		close(c.release)
	}
}

func TestDuringAnOutagePublishWaitsAndHealthSaysWhy(t *testing.T) {
	t.Parallel()
	queue := unique("work")
	g := newRig(t, sharedNode(t).URL(), queues(queue))
	got := make(chan string, 10)
	g.HandleFunc(queue, func(_ context.Context, m *warren.Message) error { got <- string(m.Body); return nil })
	rt.Run(t, g)

	start := time.Now()
	g.proxy.set(refusing)
	rt.Eventually(t, "both connections are dialled again", func() bool {
		return strings.Count(g.log.String(), "connection lost") == 2 && g.route(queue).State == warren.RouteReconnecting
	})
	if r := g.route(queue); r.Since.Before(start) || r.LastError == "" {
		t.Errorf("route health: %+v", r)
	}
	g.expectUnready(`"connected":false`)

	patient := make(chan error, 1)
	go func() {
		patient <- g.conn.Publish(t.Context(), &broker.Message{RoutingKey: queue, Body: []byte("patient")})
	}()
	within(t, "Publish", time.Second, func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := g.conn.Publish(ctx, &broker.Message{RoutingKey: queue, Body: []byte("hasty")})
		if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, broker.ErrOutcomeUnknown) {
			t.Errorf("Publish: %v, want a deadline with a known outcome", err)
		}
	})
	g.proxy.set(working)
	rt.Must(t, rt.Receive(t, patient))
	g.send(queue, "last")
	expect(t, "handled", rt.Receive(t, got)+" "+rt.Receive(t, got), "patient last")
	g.awaitReady()
}

func TestShutdownDuringAnOutageIsPrompt(t *testing.T) {
	t.Parallel()
	for _, state := range []network{refusing, silent} {
		queue := unique("work")
		g := newRig(t, sharedNode(t).URL(), queues(queue))
		running := make(chan struct{}, 1)
		g.HandleFunc(queue, func(ctx context.Context, _ *warren.Message) error {
			running <- struct{}{}
			<-warren.Stopping(ctx)
			return warren.RetryAfter(nil, time.Second)
		})
		stop := rt.Run(t, g)
		g.send(queue, "unfinished")
		rt.Receive(t, running)
		g.proxy.set(state)
		within(t, "Run", 6*time.Second, func() { rt.Must(t, stop()) })
		within(t, "Close", 2*time.Second, func() { rt.Must(t, g.conn.Close()) })
		g.proxy.cut()
		rt.AwaitDepth(t, g.admin, queue, 1)
	}
}
