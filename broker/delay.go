package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/topology"
)

const (
	// How long a look at the delay objects is trusted.
	ladderTrust = time.Minute
	exitTrust   = 2 * time.Second
	maxTargets  = 4096
)

// delays is what a Conn knows of the objects that delayed messages wait in.
type delays struct {
	declared atomic.Bool // a topology has covered them, so they are bound
	external atomic.Bool // that topology has declaring switched off

	mu    sync.Mutex
	looks map[string]*look // by target queue; "" is the ladder

	warnOfEarly sync.Once
}

// look is one inspection, shared by all who need it meanwhile.
type look struct {
	done chan struct{}
	at   time.Time // when it ended; guarded by delays.mu
	err  error
}

func (d *delays) notice(role topology.Role, external bool) {
	if role == topology.RoleDelay {
		d.declared.Store(true)
		d.external.Store(external)
	}
}

// forget drops what was learned before t.
func (d *delays) forget(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.looks, func(_ string, l *look) bool { return !l.at.IsZero() && l.at.Before(t) })
}

// ensure runs f unless it has succeeded for this key within trust.
func (d *delays) ensure(ctx context.Context, key string, trust time.Duration, f func(first bool) error) error {
	for {
		d.mu.Lock()
		l := d.looks[key]
		first := l == nil || !l.at.IsZero() && l.err != nil
		mine := first || !l.at.IsZero() && time.Since(l.at) > trust
		if mine {
			if d.looks == nil || len(d.looks) >= maxTargets {
				d.looks = map[string]*look{}
			}
			l = &look{done: make(chan struct{})}
			d.looks[key] = l
		}
		d.mu.Unlock()
		if mine {
			err := f(first)
			d.mu.Lock()
			l.at, l.err = time.Now(), err
			d.mu.Unlock()
			close(l.done)
			return err
		}
		select {
		case <-l.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if !errors.Is(l.err, context.Canceled) && !errors.Is(l.err, context.DeadlineExceeded) {
			return l.err
		}
	}
}

// delay readdresses m to the delay ladder, once that and m's exit exist. The
// wait counts from start.
func (c *Conn) delay(ctx context.Context, m *Message, start time.Time, version string) error {
	queue := m.RoutingKey
	if queue == "" {
		return fmt.Errorf("%w: RoutingKey names no queue", ErrUnroutable)
	}
	err := c.delays.ensure(ctx, queue, exitTrust, func(first bool) error {
		if _, err := c.InspectQueue(ctx, queue); errors.Is(err, topology.ErrNotFound) {
			return fmt.Errorf("%w: %w", ErrUnroutable, err)
		}
		err := c.delays.ensure(ctx, "", ladderTrust, func(first bool) error {
			return c.repairDelays(ctx, topology.DelayPlan(), first && !c.delays.declared.Load())
		})
		if err != nil {
			return err
		}
		return c.repairDelays(ctx, topology.DelayPlan(queue), first)
	})
	if err != nil {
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
