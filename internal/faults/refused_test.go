package faults

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
)

func TestARefusedCopyKeepsItsOriginal(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	user, userURL := v.User(".*", ".*", ".*")
	permit := func(write string) func(*rig) {
		return func(g *rig) {
			v.Permit(user, ".*", write, ".*")
			before := g.conn.Status().Reconnects
			g.proxy.cut() // the broker remembers what it has allowed a channel
			rt.Eventually(g.t, "it reconnects", func() bool { s := g.conn.Status(); return s.Connected && s.Reconnects > before })
		}
	}
	const held = 5
	for _, c := range []struct {
		queue, why string
		outcome    error
		refuse     func(*rig)
		allow      func(*rig)
	}{
		{"full", "full", errDeclined, func(g *rig) {
			rt.Eventually(g.t, "the queue is full", func() bool {
				return errors.Is(g.admin.Publish(g.t.Context(), &broker.Message{RoutingKey: "full.dlq"}), broker.ErrRefused)
			})
		}, func(*rig) {}}, // taking the dead letters makes room
		{"no-dead-letters", "refused", errDeclined, permit(`^(?!warren\.dlx)`), permit(".*")},
		{"no-retries", "refused", warren.RetryAfter(errDeclined, time.Millisecond), permit(`^(?!warren\.delay)`), permit(".*")},
	} {
		t.Run(c.queue, func(t *testing.T) {
			var copies, calls atomic.Int64
			config := queues(c.queue)
			config.DeadLetter.Queue.MaxLength = 20
			g := newRig(t, userURL, config, broker.Use(func(next broker.Publisher) broker.Publisher {
				return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
					copies.Add(int64(len(msgs)))
					return next.Publish(ctx, msgs...)
				})
			}))
			good := make(chan struct{}, 10)
			g.HandleFunc(c.queue, func(_ context.Context, m *warren.Message) error {
				switch {
				case string(m.Body) == "good":
					good <- struct{}{}
					return nil
				case m.Attempt > 1:
					return errDeclined
				}
				calls.Add(1)
				return c.outcome
			})
			rt.Run(t, g)
			c.refuse(g)
			start := time.Now()
			g.send(c.queue, "0", "1", "2", "3", "4", "good")
			rt.Receive(t, good)
			rt.Eventually(t, "the messages are held", func() bool { return g.route(c.queue).Stuck == held })
			g.expectUnready(c.why)
			time.Sleep(3 * time.Second)
			if most := held * (8 + int64(time.Since(start).Seconds())); copies.Load() > most || calls.Load() != held {
				t.Errorf("%d copies and %d handler calls in %v, want at most %d and %d", copies.Load(), calls.Load(), time.Since(start), most, held)
			}

			g.proxy.cut() // had they been acknowledged, they would not come back
			rt.Eventually(t, "they come back", func() bool { return calls.Load() >= 2*held })
			c.allow(g)
			for bodies := map[string]bool{"": true}; len(bodies) <= held; {
				bodies[string(rt.Take(t, g.admin, c.queue+".dlq", 1)[0].Body)] = true
			}
			g.awaitReady()
		})
	}
}
