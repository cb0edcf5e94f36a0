package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/warren/warren/internal/delayplan"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/topology"
)

const (
	// How long the ladder and an exit are taken to exist after they were checked.
	ladderTrust = time.Minute
	exitTrust   = 2 * time.Second

	maxTargets = 4096 // that are remembered
	ladderKey  = ""   // which is the name of no target queue
)

// delays is what a Conn knows of the objects that delayed messages wait in.
type delays struct {
	adopted  atomic.Bool // a topology has covered them, so they are bound
	external atomic.Bool // that topology has declaring switched off

	checks    singleflight.Group
	mu        sync.Mutex
	checkedAt map[string]time.Time // by target queue, or ladderKey

	warnOfEarly sync.Once
}

// AdoptDelays implements [topology.Declarer].
func (c *Conn) AdoptDelays(external bool) {
	c.delays.external.Store(external)
	c.delays.adopted.Store(true)
}

// forget drops the checks that ended before t.
func (d *delays) forget(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.checkedAt, func(_ string, at time.Time) bool { return at.Before(t) })
}

// ensure runs check unless it has succeeded for this key within trust. Callers
// with the same key share one run. The check is told if no success is on record.
func (d *delays) ensure(ctx context.Context, key string, trust time.Duration, check func(first bool) error) error {
	for {
		d.mu.Lock()
		at, checked := d.checkedAt[key]
		d.mu.Unlock()
		if checked && time.Since(at) <= trust {
			return nil
		}
		shared := d.checks.DoChan(key, func() (any, error) { // it ends with the context of the caller that began it
			err := check(!checked)
			d.record(key, err)
			return nil, err
		})
		select {
		case result := <-shared:
			abandoned := errors.Is(result.Err, context.Canceled) || errors.Is(result.Err, context.DeadlineExceeded)
			if !abandoned || ctx.Err() != nil {
				return result.Err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *delays) record(key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.checkedAt == nil || len(d.checkedAt) >= maxTargets {
		d.checkedAt = map[string]time.Time{}
	}
	if delete(d.checkedAt, key); err == nil {
		d.checkedAt[key] = time.Now()
	}
}

// delay readdresses m to the delay ladder, once that and m's exit exist. The
// wait counts from start. The version is that of the broker.
func (c *Conn) delay(ctx context.Context, m *Message, start time.Time, version string) error {
	queue := m.RoutingKey
	if queue == "" || ladder.Owns(queue) {
		return fmt.Errorf("%w: RoutingKey names no queue that a message can wait for", ErrUnroutable)
	}
	if err := c.delays.ensure(ctx, queue, exitTrust, func(first bool) error { return c.checkWayTo(ctx, queue, first) }); err != nil {
		return err
	}
	headers := make(map[string]any, len(m.Headers)+2)
	maps.Copy(headers, m.Headers)
	due := start.Add(m.Delay)
	if left := timeLeft(headers); left > time.Until(due) { // it is part of the way through a longer wait
		due = time.Now().Add(left)
	} else {
		headers[headerDue] = due.UnixMilli()
	}
	if m.Priority > ladder.MaxPriority && release.PriorityDelaysExpiry(version) {
		headers[headerPriority], m.Priority = m.Priority, ladder.MaxPriority
	}
	m.Exchange, m.RoutingKey = ladder.Route(queue, max(time.Until(due), 1))
	m.Headers, m.AllowUnroutable = headers, false
	return nil
}

// checkWayTo makes what is missing of the ladder and of the exit to queue.
func (c *Conn) checkWayTo(ctx context.Context, queue string, rebind bool) error {
	if _, err := c.InspectQueue(ctx, queue); errors.Is(err, topology.ErrNotFound) {
		return fmt.Errorf("%w: %w", ErrUnroutable, err)
	}
	err := c.delays.ensure(ctx, ladderKey, ladderTrust, func(first bool) error {
		// With the exit, so that new queues are waited for only once.
		return c.repairDelays(ctx, delayplan.Whole(queue), first && !c.delays.adopted.Load())
	})
	if err != nil {
		return err
	}
	return c.repairDelays(ctx, delayplan.Exit(queue), rebind)
}

func (c *Conn) repairDelays(ctx context.Context, p *topology.Plan, rebind bool) error {
	if c.delays.external.Load() {
		for i := range p.Exchanges {
			p.Exchanges[i].External = true
		}
		for i := range p.Queues {
			p.Queues[i].External = true
		}
		p.Bindings = nil
	}
	_, err := p.Repair(ctx, c, rebind)
	return err
}
