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
)

// hands holds the letters of a pass, in queue order, over as many browsers as it takes.
type hands struct {
	queue Queue
	share int
	all   []*hand
}

type hand struct {
	broker.Browser
	held, batches int
	removes       bool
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
	return last.batches >= batchesPerHand || last.removes && last.held >= h.share
}

// take returns up to n more letters. It subscribes for them, which is many times
// faster, only if the queue is lasting.
func (h *hands) take(ctx context.Context, n int, lasting bool) (batch []*broker.Delivery, err error) {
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
	if b, ok := last.Browser.(broker.BatchBrowser); ok && lasting {
		return b.Take(ctx, n, silence)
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
	last.held, last.removes = last.held-1, true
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
