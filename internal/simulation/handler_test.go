package simulation

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren"
)

var (
	errDown    = errors.New("the dependency is down")
	errRefused = errors.New("the dependency refused the message")
)

// call is one call of the handler.
type call struct {
	process    *process
	messages   []*message
	number     int // calls are numbered as they begin
	endsBefore int // the number of the first call that began after it ended
	start, end time.Time
}

func (w *world) ping(context.Context) (err error) {
	w.locked(func() {
		if w.outages > 0 {
			err = errDown
		}
	})
	return err
}

// handle is the service's handler, for a batch or a single message.
func (p *process) handle(ctx context.Context, batch []*warren.Message) (err error) {
	c := p.begin(batch)
	defer p.w.locked(func() {
		p.busy--
		c.end, c.endsBefore = time.Now(), len(p.w.calls)
		if testing.Verbose() {
			p.w.note("%s ends call %d: %v", p.name, c.number, err)
		}
	})
	if p.w.EarlyAck && !c.has(crashes) {
		p.w.locked(func() {
			for _, m := range c.messages {
				p.w.fates[m.id].ackedBy = append(p.w.fates[m.id].ackedBy, p)
			}
		})
		if err := warren.Ack(ctx); err != nil {
			return err
		}
	}
	if err := p.w.ping(ctx); err != nil {
		return err
	}
	if err := p.work(ctx, c); err != nil {
		return err
	}
	switch {
	case c.has(crashes):
		p.crash(time.Second)
	case c.has(panics):
		panic("the handler has a bug")
	}
	p.w.locked(func() { err = p.conclude(c) })
	return err
}

func (p *process) begin(batch []*warren.Message) *call {
	w, c := p.w, &call{process: p, start: time.Now()}
	for _, m := range batch {
		c.messages = append(c.messages, w.parse(m.Body))
	}
	w.locked(func() {
		if p.busy++; p.crashed() {
			return
		}
		if p.busy > p.Concurrency || len(batch) > max(p.Batch, 1) {
			w.t.Errorf("limits: %s has %d calls, the last with %d messages", p.name, p.busy, len(batch))
		}
		c.number, w.calls = len(w.calls), append(w.calls, c)
		for _, m := range c.messages {
			w.fates[m.id].called = true
		}
		if testing.Verbose() {
			w.note("%s begins call %d, attempt %d: %v", p.name, c.number, batch[0].Attempt, c.messages)
		}
	})
	return c
}

func (c *call) has(b behaviour) bool {
	return slices.ContainsFunc(c.messages, func(m *message) bool { return m.behaviour == b })
}

// work takes as long as the slowest message of the call. A slow message is slow
// only once, so that the calls which a neighbour causes do not multiply the time.
func (p *process) work(ctx context.Context, c *call) error {
	var takes time.Duration
	p.w.locked(func() {
		for _, m := range c.messages {
			takes, m.takes = max(takes, m.takes), min(m.takes, time.Second)
		}
	})
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	case <-p.alive.Done():
	}
	return errors.Join(context.Cause(ctx), p.alive.Err())
}

// conclude records the successes of a call and returns its error. A batch either
// names its failures or, as a transaction does, fails as a whole. The caller holds the lock.
func (p *process) conclude(c *call) error {
	if p.crashed() {
		return p.alive.Err()
	}
	failures := warren.BatchError{}
	for i, m := range c.messages {
		err := m.result(&p.w.fates[m.id])
		switch {
		case err == nil:
		case p.Batch > 0 && p.w.NamesFailures:
			failures[i] = err
		case len(c.messages) > 1 && m.behaviour == asksForRetry:
			return errRefused // a retry of the whole batch would rightly cost every message an attempt
		default:
			return err
		}
	}
	for i, m := range c.messages {
		if f := &p.w.fates[m.id]; failures[i] == nil {
			if f.successes++; f.successes == 1 {
				f.succeededIn = c
			}
		}
	}
	if len(failures) > 0 {
		return failures
	}
	return nil
}

// result returns what the dependency answers to m this time.
func (m *message) result(f *fate) error {
	switch {
	case m.behaviour == failsAlways:
		return errRefused
	case m.behaviour == failsForGood:
		return warren.Permanent(errRefused)
	case m.behaviour == succeeds || f.setbacks >= m.setbacks:
		return nil
	}
	f.setbacks++
	return map[behaviour]error{
		failsAtFirst: errRefused,
		asksForRetry: warren.RetryAfter(errRefused, m.wait),
		requeues:     warren.Requeue(errRefused),
		throttles:    warren.Throttle(errRefused, m.wait),
	}[m.behaviour]
}
