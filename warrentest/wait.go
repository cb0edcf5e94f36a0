package warrentest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	// probeType marks a message that is sent through a queue to flush it. No handler sees one.
	probeType = "warrentest.probe"

	// deadLetterTime is allowed for RabbitMQ to move a message from one queue to
	// another, during which no client can see it.
	deadLetterTime = 500 * time.Millisecond

	// maxExtensions ends a wait inside synctest on a message that is retried for ever.
	maxExtensions = 1000
)

// Wait returns once the service has nothing left to do: no handler is running,
// the queues that it consumes are empty, and no retry or delayed message is on
// its way to one of them. A paused route's queue may keep its messages. If that
// takes longer than [Broker.Timeout], Wait fails the test and says what is left.
func (b *Broker) Wait() {
	b.t.Helper()
	start, extensions := time.Now(), 0
	deadline, pause := start.Add(b.Timeout), time.Millisecond
	var last time.Time // the latest moment that something was due
	for {
		left, changed := b.look()
		if left == nil {
			return
		}
		if left.due.After(last) {
			last = left.due
		}
		switch now := time.Now(); {
		case !b.bubbled && left.due.After(now.Add(b.Timeout)):
			b.t.Fatalf("warrentest: %s for another %v; run the test inside synctest, or raise Timeout",
				left.what, left.due.Sub(now).Round(time.Second))
		case now.Before(deadline):
		case b.bubbled && last.Add(b.Timeout).After(now) && extensions < maxExtensions:
			deadline, extensions = last.Add(b.Timeout), extensions+1
		default:
			b.t.Fatalf("warrentest: not settled after %v: %s", now.Sub(start).Round(time.Millisecond), left.what)
		}
		// Not all that matters is an event, so look again after a while.
		select {
		case <-changed:
			pause = time.Millisecond
		case <-time.After(min(pause, time.Until(deadline))):
			pause += pause / 4
		}
	}
}

// work is something that is not settled.
type work struct {
	what string
	due  time.Time // if it is only waiting for a time
}

// look returns work that is left, or nil if there is none, and a channel that is
// closed if anything has happened since it began to look.
func (b *Broker) look() (left *work, changed <-chan struct{}) {
	if b.bubbled {
		synctest.Wait()
	}
	ctx, cancel := b.context()
	defer cancel()
	v := b.view()
	if left = v.left; left == nil {
		left = b.inQueues(ctx, v)
	}
	if left == nil && b.remote && len(v.waiting) > 0 {
		time.Sleep(deadLetterTime)
		left = b.inQueues(ctx, v)
	}
	if left == nil && !b.bubbled {
		left = b.inTransit(ctx, v)
	}
	if left == nil {
		select {
		case <-v.changed:
			left = &work{what: "messages keep coming"}
		default:
		}
	}
	return left, v.changed
}

// view is what the client side knows at one moment.
type view struct {
	left      *work
	changed   <-chan struct{}
	consumers []*consumer
	consumed  map[string]bool          // queues
	waiting   map[string]time.Duration // queues that pass messages on after this TTL
}

func (b *Broker) view() view {
	v := view{consumed: map[string]bool{}, waiting: map[string]time.Duration{}}
	var routers []*warren.Router
	b.locked(func() { routers, v.changed = b.routers, b.changed })
	note := func(due time.Time, format string, args ...any) {
		if v.left == nil || due.After(v.left.due) {
			v.left = &work{fmt.Sprintf(format, args...), due}
		}
	}
	// A route knows of a handler that has called Ack, and of a queue it is about to consume again.
	for _, r := range routers {
		for _, route := range r.Health().Routes {
			if route.State != warren.RoutePaused && route.State != warren.RouteStopped {
				v.consumed[route.Queue] = true
			}
			if route.Stuck > 0 {
				note(time.Time{}, "queue %q cannot send a retry or dead letter: %s", route.Queue, route.LastError)
			} else if route.InFlight > 0 {
				note(time.Time{}, "queue %q has %d messages being handled or given back", route.Queue, route.InFlight)
			}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	v.consumers = slices.Collect(maps.Keys(b.consumers))
	for _, c := range v.consumers {
		if v.consumed[c.queue] = true; len(c.held) > 0 {
			note(time.Time{}, "queue %q has %d unsettled deliveries", c.queue, len(c.held))
		}
	}
	if b.publishing > 0 {
		note(time.Time{}, "a publish has not been confirmed")
	}
	if b.remote && time.Since(b.rejectedAt) < deadLetterTime {
		note(time.Time{}, "a rejected message is being dead-lettered")
	}
	for name, q := range b.queues {
		if ttl, ok := field.Int(q.Arguments["x-message-ttl"]); ok && b.leadsToWork(q, v.consumed) {
			v.waiting[name] = time.Duration(ttl) * time.Millisecond
		}
	}
	if v.left != nil {
		return v
	}
	for id, dues := range b.delayed {
		if v.consumed[id.queue] {
			note(slices.MaxFunc(dues, time.Time.Compare), "attempt %d of message %q is delayed on its way to queue %q", id.attempt, id.id, id.queue)
		}
	}
	return v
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

// inQueues finds a message that the broker has yet to deliver.
func (b *Broker) inQueues(ctx context.Context, v view) *work {
	for _, c := range v.consumers {
		if err := c.Sync(ctx); err != nil {
			return &work{what: fmt.Sprintf("queue %q has lost its consumer: %v", c.queue, err)}
		}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(v.waiting)), slices.Collect(maps.Keys(v.consumed))) {
		switch state, err := b.InspectQueue(ctx, name); {
		case err != nil && (v.consumed[name] || !errors.Is(err, topology.ErrNotFound)):
			return &work{what: err.Error()}
		case state.Messages > 0 && v.consumed[name]:
			return &work{what: fmt.Sprintf("queue %q has %d messages to deliver", name, state.Messages)}
		case state.Messages > 0:
			return &work{fmt.Sprintf("%d messages wait in queue %q", state.Messages, name), time.Now().Add(v.waiting[name])}
		}
	}
	return nil
}

// inTransit flushes out a message that has left its queue and not reached its
// consumer, by sending a probe after it. A queue's consumers take turns, so each
// gets one. If there was such a message, v.changed is closed.
func (b *Broker) inTransit(ctx context.Context, v view) *work {
	arrived := make(chan struct{}, len(v.consumers))
	round := rand.Text()
	b.locked(func() { b.probes[round] = arrived })
	defer b.locked(func() { delete(b.probes, round) })
	var probes []*broker.Message
	for _, c := range v.consumers {
		probes = append(probes, &broker.Message{RoutingKey: c.queue, Type: probeType, ID: round})
	}
	if err := b.connection.Publish(ctx, probes...); err != nil {
		return &work{what: err.Error()}
	}
	for range probes {
		select {
		case <-arrived:
		case <-v.changed:
			return nil
		case <-ctx.Done():
			return &work{what: "a consumer outside the test is taking messages from its queues"}
		}
	}
	return nil
}
