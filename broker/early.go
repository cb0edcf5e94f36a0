package broker

import (
	"context"
	"maps"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// A policy such as message-ttl can cut a wait in the delay queues short. So a
// delayed message says when it is due, and one that comes early waits again.

// maxEarlyHold bounds how long an early message is held when it cannot be sent to wait.
const maxEarlyHold = time.Minute

// timeLeft returns how long a message with these headers has still to wait.
func timeLeft(headers map[string]any) time.Duration {
	ms, delayed := field.Int(headers[headerDue])
	if !delayed {
		return 0
	}
	if left := time.Until(time.UnixMilli(ms)); left > 0 && left <= topology.MaxDelay {
		return left
	}
	return 0
}

// noteIfEarly keeps what is needed to have d wait again, and takes the due time
// out of its headers. Within the delay queues and those of a migration, the time travels on.
func (d *Delivery) noteIfEarly() {
	if ladder.Owns(d.Queue) || migration.Owner(d.Queue) != d.Queue {
		return
	}
	if left := timeLeft(d.Headers); left > 0 {
		again := d.Message
		again.Exchange, again.RoutingKey, again.Headers = "", d.Queue, maps.Clone(d.Headers)
		again.Queue, again.UserID, again.TTL, again.Delay = "", "", 0, time.Nanosecond // the header says how long
		if d.UserID != "" {
			again.Headers[HeaderOriginalUserID] = d.UserID
		}
		d.waitAgain = &again
	}
	delete(d.Headers, headerDue)
}

// holdBackEarly returns a function that passes to deliver only what is due.
func (c *Conn) holdBackEarly(con *consumer, deliver func(*Delivery)) func(*Delivery) {
	return func(d *Delivery) {
		if d.waitAgain == nil {
			deliver(d)
			return
		}
		con.s.spawn(func() { con.Settle(d.Tag, c.waitAgain(con.s.life, d)) })
	}
}

func (c *Conn) waitAgain(ctx context.Context, d *Delivery) Settlement {
	left := timeLeft(d.waitAgain.Headers)
	err := c.publish(ctx, d.waitAgain) // it has been through the middleware already
	if err != nil {
		if ctx.Err() == nil {
			c.config.log().Warn("warren: a delayed message came early and cannot be sent to wait again; holding it", "queue", d.Queue, "error", err)
		}
		wait.Sleep(ctx, min(left, maxEarlyHold))
		return Requeue
	}
	if left > time.Second { // less may be a difference between clocks
		c.delays.warnOfEarly.Do(func() {
			c.config.log().Warn("warren: a delayed message came early, and waits again; check for a policy on the "+ladder.Prefix+"* queues, and the clocks",
				"queue", d.Queue, "early_by", left.Round(time.Second))
		})
	}
	return Ack
}
