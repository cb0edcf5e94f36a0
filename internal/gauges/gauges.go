// Package gauges reports the state of a router to OpenTelemetry.
package gauges

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/topology"
)

// A collection asks the broker about this many queues at once, and leaves out
// those that it has not heard about in time.
const inspectAtOnce, inspectTimeout = 8, 2 * time.Second

// Route is a route at one moment.
type Route struct {
	Queue topology.QueueSpec
	consume.Status
}

var states = []consume.State{
	consume.Starting, consume.Standby, consume.Consuming, consume.Throttled,
	consume.Draining, consume.Paused, consume.Reconnecting, consume.Stopped,
}

// gauges are the instruments that are read from a router at each collection.
type gauges struct {
	ready, connected, blocked, reconnects metric.Int64Observable
	state, inFlight, window, stuck, busy  metric.Int64Observable
	bytes                                 metric.Int64Observable
	messages, consumers, deadLetters      metric.Int64Observable
}

// Observe reports what read returns to the global meter provider, until stop is
// called. All the work is done when an SDK collects, so without one there is none.
func Observe(b broker.Broker, read func() (ready bool, routes []Route)) (stop func()) {
	meter := otel.Meter("github.com/warren/warren", metric.WithSchemaURL(semconv.SchemaURL))
	report := func(err error) {
		if err != nil {
			otel.Handle(err)
		}
	}
	var all []metric.Observable
	keep := func(i metric.Int64Observable, err error) metric.Int64Observable {
		report(err)
		all = append(all, i)
		return i
	}
	gauge := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	g := gauges{
		ready:     gauge("warren.ready", "", "1 while the router's health is ready."),
		connected: gauge("warren.connection.up", "", "1 while connected to the broker."),
		blocked:   gauge("warren.connection.blocked", "", "1 while an alarm stops publishing."),
		reconnects: keep(meter.Int64ObservableCounter("warren.connection.reconnects",
			metric.WithUnit("{reconnect}"), metric.WithDescription("Connections that were lost and replaced."))),

		state:    gauge("warren.route.state", "", "1 for the state that a route is in, and 0 for the others."),
		inFlight: gauge("warren.route.in_flight", "{message}", "Messages that this process holds."),
		bytes:    gauge("warren.route.memory", "By", "What those messages count against the memory limit."),
		window:   gauge("warren.route.window", "{message}", "The most messages that this process may hold."),
		stuck:    gauge("warren.route.stuck", "{message}", "Messages whose retry or dead letter the broker refuses."),
		busy:     gauge("warren.route.busy", "s", "How long the longest-running handler has run."),

		messages:    gauge("warren.queue.messages", "{message}", "Messages that are ready in a queue."),
		consumers:   gauge("warren.queue.consumers", "{consumer}", "Consumers of a queue, in all processes."),
		deadLetters: gauge("warren.queue.dead_letters", "{message}", "Messages that are ready in a dead-letter queue."),
	}
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ready, routes := read()
		connection := b.Status()
		o.ObserveInt64(g.ready, oneIf(ready))
		o.ObserveInt64(g.connected, oneIf(connection.Connected))
		o.ObserveInt64(g.blocked, oneIf(connection.Blocked != ""))
		o.ObserveInt64(g.reconnects, int64(connection.Reconnects))
		g.observeRoutes(o, routes)
		if connection.Connected {
			g.observeQueues(ctx, o, b, routes)
		}
		return nil
	}, all...)
	report(err)
	return func() {
		if registration != nil {
			report(registration.Unregister())
		}
	}
}

func (g *gauges) observeRoutes(o metric.Observer, routes []Route) {
	for _, route := range routes {
		queue := queueLabel(route.Queue.Name)
		for _, state := range states {
			o.ObserveInt64(g.state, oneIf(route.State == state), queue, metric.WithAttributes(attribute.String("warren.state", string(state))))
		}
		var busy time.Duration
		if !route.BusySince.IsZero() {
			busy = time.Since(route.BusySince)
		}
		o.ObserveInt64(g.busy, int64(busy.Seconds()), queue)
		o.ObserveInt64(g.inFlight, int64(route.InFlight), queue)
		o.ObserveInt64(g.bytes, route.Bytes, queue)
		o.ObserveInt64(g.window, int64(route.Window), queue)
		o.ObserveInt64(g.stuck, int64(route.Stuck), queue)
	}
}

func (g *gauges) observeQueues(ctx context.Context, o metric.Observer, d topology.Declarer, routes []Route) {
	work, dead := map[string]bool{}, map[string]bool{}
	for _, rt := range routes {
		work[rt.Queue.Name] = true
		for _, partition := range rt.Queue.PartitionQueues() {
			work[partition.Name] = true
		}
		if to := rt.Queue.DeadLetter; to != nil && to.Queue != "" {
			dead[to.Queue] = true
		}
	}
	depths := inspectAll(ctx, d, work, dead)
	for _, rt := range routes {
		total, known := depths[rt.Queue.Name]
		for _, partition := range rt.Queue.PartitionQueues() {
			state, ok := depths[partition.Name]
			total.Messages, known = total.Messages+state.Messages, known && ok
		}
		if known {
			o.ObserveInt64(g.messages, int64(total.Messages), queueLabel(rt.Queue.Name))
			o.ObserveInt64(g.consumers, int64(total.Consumers), queueLabel(rt.Queue.Name))
		}
	}
	for name := range dead {
		if state, known := depths[name]; known {
			o.ObserveInt64(g.deadLetters, int64(state.Messages), queueLabel(name))
		}
	}
}

// inspectAll returns the state of each queue that the broker tells of in time.
// A depth that is not known must be absent, and not pass for zero.
func inspectAll(ctx context.Context, d topology.Declarer, sets ...map[string]bool) map[string]topology.QueueState {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	known := map[string]topology.QueueState{}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(inspectAtOnce)
	for _, names := range sets {
		for name := range names {
			asking.Go(func() error {
				state, err := d.InspectQueue(ctx, name)
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					known[name] = state
				}
				return err
			})
		}
	}
	_ = asking.Wait() // a queue that has not answered is left out
	return known
}

func queueLabel(name string) metric.ObserveOption {
	return metric.WithAttributes(semconv.MessagingDestinationName(name))
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
