package deadletter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

const (
	// To remove one letter, the broker walks past all that its channel holds. So a
	// hand that removes any holds only its share of the queue.
	minShare, maxShares = 1000, 100

	// RabbitMQ 3.13 gives back at most 32 batches of one channel in order.
	batchesPerHand = 30

	// A channel has about this many settlements under way to a quorum queue. It
	// keeps any more until the queue answers, and forgets them if it is closed first.
	burst = 30
)

// hands holds the letters of a pass, in queue order, over as many browsers as it takes.
type hands struct {
	queue Queue
	shape shape
	share int
	all   []*hand
}

type hand struct {
	broker.Browser
	held, removed, batches int
}

func (h *hands) latest() *hand { return h.all[len(h.all)-1] }

func (h *hands) full() bool {
	if len(h.all) == 0 {
		return true
	}
	last := h.latest()
	if last.held == 0 {
		last.batches = 0
	}
	return last.batches >= batchesPerHand || last.removed > 0 && last.held >= h.share
}

// take returns up to n more letters. Subscribing for them is many times faster,
// where the queue outlives that.
func (h *hands) take(ctx context.Context, n int, patience time.Duration) (batch []*broker.Delivery, err error) {
	if h.full() {
		// After a reconnection a new browser would work, but start from the head.
		if err := h.sync(ctx); err != nil {
			return nil, err
		}
		browser, err := h.queue.Broker.Browse(ctx, h.queue.Name)
		if err != nil {
			return nil, err
		}
		h.all = append(h.all, &hand{Browser: browser})
	}
	last := h.latest()
	defer func() { last.held, last.batches = last.held+len(batch), last.batches+1 }()
	if b, ok := last.Browser.(broker.BatchBrowser); ok && h.shape.lasting {
		return b.Take(ctx, n, patience)
	}
	for range n {
		d, err := last.Next(ctx)
		if d == nil {
			return batch, err
		}
		batch = append(batch, d)
	}
	return batch, nil
}

// remove acknowledges a letter of the latest batch.
func (h *hands) remove(tag uint64) {
	last := h.latest()
	last.Settle(tag, broker.Ack)
	last.held, last.removed = last.held-1, last.removed+1
}

// sync returns an error if the broker has taken back the latest batch.
func (h *hands) sync(ctx context.Context) error {
	if len(h.all) == 0 {
		return nil
	}
	return h.latest().Sync(ctx)
}

func (h *hands) holding() bool {
	return slices.ContainsFunc(h.all, func(one *hand) bool { return one.held > 0 })
}

// flush makes sure that closing forgets no removal. Only asking the queue for a
// letter shows that it has answered all that came before.
func (h *hands) flush(ctx context.Context) error {
	if len(h.all) == 0 || h.shape.classic || h.latest().removed < burst {
		return nil
	}
	if h.shape.lasting && h.latest().held == 0 { // whole batches go as one settlement
		return nil
	}
	state, err := h.queue.Broker.InspectQueue(ctx, h.queue.Name)
	if err == nil {
		err = h.sync(ctx)
	}
	if err == nil {
		_, err = h.take(ctx, 1, silence*time.Duration(min(state.Messages, 1)))
	}
	return err
}

// giveBack closes the browsers. The queue learns of each closing a little later,
// so it waits for one's letters to show before it closes the next, or returns.
func (h *hands) giveBack(ctx context.Context) (failure error) {
	showing := true // not so if the queue expires them or hands them to a consumer
	for _, one := range h.all {
		step, cancel := regardless(ctx)
		want := one.held
		if showing && one.held > 0 {
			state, err := h.queue.Broker.InspectQueue(step, h.queue.Name)
			want, showing = want+state.Messages, err == nil
		}
		if err := one.Close(step); err != nil && failure == nil {
			failure = fmt.Errorf("queue %q: the broker took back what was held, perhaps with letters that were already handled: %w", h.queue.Name, err)
		}
		showing = showing && failure == nil && (one.held == 0 || h.awaitDepth(step, want, silence+time.Duration(one.held)*100*time.Microsecond))
		cancel()
	}
	return failure
}

func (h *hands) awaitDepth(ctx context.Context, want int, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pauses := wait.Backoff(time.Millisecond, 50*time.Millisecond); wait.Sleep(ctx, pauses.NextBackOff()); {
		if state, err := h.queue.Broker.InspectQueue(ctx, h.queue.Name); err != nil || state.Messages >= want {
			return err == nil
		}
	}
	return false
}
