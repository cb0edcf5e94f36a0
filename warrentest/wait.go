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

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

const (
	// probeType marks a message that is sent through a queue to flush it. No handler sees one.
	probeType = "warrentest.probe"

	// deadLetterTime is allowed for RabbitMQ to move a message from one queue to
	// another, during which no client can see it.
	deadLetterTime = 500 * time.Millisecond

	// maxPause is the most real time between two looks.
	maxPause = 50 * time.Millisecond

	// maxExtensions ends a wait inside synctest on a message that is retried for ever.
	maxExtensions = 1000
)

// Wait returns once the service has nothing left to do: no handler is running,
// the queues that it consumes are empty, and no retry or delayed message is on
// its way to one of them. A paused route's queue may keep its messages. If that
// takes longer than [Broker.Timeout], Wait fails the test and says what is left.
//
// It also waits until an outbox relay has sent what is due. It does not wait for a
// message that the outbox has scheduled for later: sleep until its time first.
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
		last = later(last, left.due)
		switch now := time.Now(); {
		case !b.bubbled && left.due.After(now.Add(b.Timeout)):
			b.t.Fatalf("warrentest: a message is not due for %v; run the test on a fake clock, or raise Timeout",
				left.due.Sub(now).Round(time.Second))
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
			if pause *= 2; !b.bubbled {
				pause = min(pause, maxPause)
			}
		}
	}
}

// work is something that is not settled.
type work struct {
	what string
	due  time.Time // when the last message that is waiting is due, if any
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
	if left == nil {
		left = b.inBackground(ctx)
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
