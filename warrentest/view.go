package warrentest

import (
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// longestRequeuePause is how long a router lets a requeued message wait. That time
// counts towards the timeout, or a message that is always requeued would never fail a test.
const longestRequeuePause = time.Second

// view is what the client side knows at one moment.
type view struct {
	left      *work
	changed   <-chan struct{}
	consumers []*consumer
	consumed  map[string]bool          // queues
	resting   map[string]bool          // auto-delete queues, whose paused routes keep their consumers
	waiting   map[string]time.Duration // queues that pass messages on after this TTL
}

// note records work that is left, unless some is known already.
func (v *view) note(format string, args ...any) {
	if v.left == nil {
		v.left = &work{what: fmt.Sprintf(format, args...)}
	}
}

func (b *Broker) view() view {
	v := view{consumed: map[string]bool{}, resting: map[string]bool{}, waiting: map[string]time.Duration{}}
	var routers []*warren.Router
	b.locked(func() { routers, v.changed = b.routers, b.changed })
	var routes []warren.RouteHealth
	for _, r := range routers {
		routes = append(routes, r.Health().Routes...)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, route := range routes {
		v.addRoute(route, b.queues[route.Queue])
	}
	for c := range b.consumers {
		if v.resting[c.queue] && !v.consumed[c.queue] {
			continue
		}
		v.consumers, v.consumed[c.queue] = append(v.consumers, c), true
		if len(c.held) > 0 {
			v.note("queue %q has %d unsettled deliveries", c.queue, len(c.held))
		}
	}
	if b.publishing > 0 {
		v.note("a publish has not been confirmed")
	}
	if b.remote && time.Since(b.rejectedAt) < deadLetterTime {
		v.note("a rejected message is being dead-lettered")
	}
	for queue, in := range b.delayed {
		if v.consumed[queue] {
			v.note("a retry or delayed message is on its way to queue %q", queue)
			v.left.due = later(v.left.due, in.last)
		}
	}
	for name, q := range b.queues {
		if ttl, ok := field.Int(q.Arguments["x-message-ttl"]); ok && b.leadsToWork(q, v.consumed) {
			v.waiting[name] = time.Duration(ttl) * time.Millisecond
		}
	}
	return v
}

// addRoute adds what only the router knows: of a handler that has called Ack,
// and of a consumer that is about to start or stop.
func (v *view) addRoute(route warren.RouteHealth, q topology.QueueSpec) {
	paused, subscribed := route.State == warren.RoutePaused, route.Window > 0
	switch {
	case route.State == warren.RouteStopped:
		return
	case paused && q.AutoDelete && route.BusySince.IsZero():
		v.resting[route.Queue] = true
	case route.Stuck > 0:
		v.note("queue %q cannot send a retry or dead letter: %s", route.Queue, route.LastError)
	case route.InFlight > 0:
		v.note("queue %q has %d messages being handled or given back", route.Queue, route.InFlight)
	case paused && subscribed:
		v.note("queue %q is pausing", route.Queue)
	case !paused && !subscribed && route.State != warren.RouteStandby:
		v.note("queue %q has no consumer (last error: %q)", route.Queue, route.LastError)
	}
	// A retry that waits in the process is like one that waits in the broker.
	if v.left != nil && time.Until(route.DueAt) > longestRequeuePause {
		v.left.due = later(v.left.due, route.DueAt)
	}
	if !paused {
		v.consumed[route.Queue] = true
	}
}

// leadsToWork reports whether what expires in q, which nobody consumes, may
// reach a queue that is consumed. The caller holds the lock.
func (b *Broker) leadsToWork(q topology.QueueSpec, consumed map[string]bool) bool {
	if q.Role == topology.RoleDelay || consumed[q.Name] {
		return false
	}
	for range len(b.queues) { // a longer chain is a cycle
		if q.DeadLetter == nil || q.Arguments["x-message-ttl"] == nil {
			break
		}
		if next := q.DeadLetter.Queue; next == "" || consumed[next] {
			return true
		}
		q = b.queues[q.DeadLetter.Queue]
	}
	return false
}
