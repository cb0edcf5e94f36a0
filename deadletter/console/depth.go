package console

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/topology"
)

const (
	// The broker is asked for depths at most this often, however many pages are open.
	countEvery   = time.Second
	countTimeout = 10 * time.Second

	// Growth is measured from the lowest depth within growthWindow.
	growthWindow, sampleEvery = 5 * time.Minute, 10 * time.Second
)

// depthState says how far a depth can be trusted.
type depthState string

const (
	depthUnknown depthState = ""
	depthMissing depthState = "missing" // the queue does not exist
	depthExact   depthState = "exact"
	depthKept    depthState = "kept"    // another process is reading the queue, so this is the depth from before
	depthAtLeast depthState = "atLeast" // the same, but no depth is known from before
)

// depth is the number of messages in a queue. The broker's own count leaves out
// the letters that a reader holds, so it is not believed while anyone reads.
type depth struct {
	state               depthState
	messages, consumers int
	samples             []sample

	reading bool // a task of this console has the queue, and keeps messages up to date
	reads   int  // how many have had it
}

type sample struct {
	at       time.Time
	messages int
}

func (d *depth) setExact(messages int) {
	d.state, d.messages = depthExact, messages
	d.samples = slices.DeleteFunc(d.samples, func(s sample) bool { return time.Since(s.at) > growthWindow || s.messages > messages })
	if n := len(d.samples); n == 0 || time.Since(d.samples[n-1].at) >= sampleEvery {
		d.samples = append(d.samples, sample{time.Now(), messages})
	}
}

// growth returns how many more messages there are than at the lowest recent sample.
func (d *depth) growth() int {
	if len(d.samples) == 0 {
		return 0
	}
	return d.messages - d.samples[0].messages
}

// depthCount is one round of asking the broker for every depth.
type depthCount struct {
	done  chan struct{}
	ended time.Time // zero until then
}

// countDepths returns a channel that is closed once the depths are fresh.
func (c *Console) countDepths() (<-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := c.counting; last != nil && (last.ended.IsZero() || time.Since(last.ended) < countEvery) {
		return last.done, nil
	}
	count := &depthCount{done: make(chan struct{})}
	err := c.spawn(func() {
		defer close(count.done)
		for _, q := range c.queues {
			if c.broker.Status().Connected {
				c.countDepth(q)
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		count.ended = time.Now()
	})
	if err == nil {
		c.counting = count
	}
	return count.done, err
}

// countDepth asks for one depth, which touches no message.
func (c *Console) countDepth(q *queue) {
	ctx, cancel := context.WithTimeout(c.ctx, countTimeout)
	defer cancel()
	c.mu.Lock()
	before := q.depth
	c.mu.Unlock()
	if before.reading {
		return
	}
	state, err := c.broker.InspectQueue(ctx, q.name)
	// The broker logs each question about a lock that is not there, so it is asked only in doubt.
	locked := false
	if q.dead && err == nil && (before.state != depthExact || state.Messages < before.messages) {
		if locked = c.isLocked(ctx, q); !locked { // a reader may have finished just now
			state, err = c.broker.InspectQueue(ctx, q.name)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	d := &q.depth
	switch {
	case d.reads != before.reads: // a task has begun meanwhile, and knows better
	case errors.Is(err, topology.ErrNotFound):
		*d = depth{state: depthMissing, reads: d.reads}
	case err != nil:
		*d = depth{state: depthUnknown, reads: d.reads}
	case !locked:
		d.setExact(state.Messages)
		d.consumers = state.Consumers
	case d.state == depthExact || d.state == depthKept:
		d.state, d.messages = depthKept, max(d.messages, state.Messages)
	default:
		d.state, d.messages = depthAtLeast, max(d.messages, state.Messages)
	}
}

func (c *Console) isLocked(ctx context.Context, q *queue) bool {
	_, err := c.broker.InspectQueue(ctx, queuelock.Name(q.name))
	return err == nil || errors.Is(err, topology.ErrLocked)
}
