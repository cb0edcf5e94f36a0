package deadletter

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

const (
	// To remove one letter, the broker walks past all that its channel holds. So a
	// channel that removes any holds only its share of the queue.
	minShare, maxShares = 1000, 100

	// RabbitMQ 3.13 gives back at most 32 batches of one channel in order.
	batchesPerChannel = 30
)

// heldLetters holds the letters of a pass unacknowledged, in queue order, on as
// many channels as it takes.
type heldLetters struct {
	queue    Queue
	share    int
	channels []*channel

	// The broker does not answer an acknowledgement, and a quorum queue may not have
	// it yet when the next call returns. So these count the letters removed since
	// the last call, and those removed between it and the call before.
	justRemoved, removedBefore int
}

type channel struct {
	broker.Browser
	held, batches int
	removes       bool
}

func (h *heldLetters) latest() *channel { return h.channels[len(h.channels)-1] }

func (h *heldLetters) needsChannel() bool {
	if len(h.channels) == 0 {
		return true
	}
	last := h.latest()
	if last.held == 0 {
		last.batches = 0
	}
	return last.batches >= batchesPerChannel || last.removes && last.held >= h.share
}

// take returns up to n more letters. Subscribing for them is many times faster
// than asking for each, but it would delete an auto-delete queue.
func (h *heldLetters) take(ctx context.Context, n int, subscribe bool) (batch []*broker.Delivery, err error) {
	if h.needsChannel() {
		// After a reconnection a new channel would work, but start from the head.
		if err := h.sync(ctx); err != nil {
			return nil, err
		}
		browser, err := h.queue.Broker.Browse(ctx, h.queue.Name)
		if err != nil {
			return nil, err
		}
		h.channels = append(h.channels, &channel{Browser: browser})
	}
	last := h.latest()
	defer func() {
		last.held, last.batches = last.held+len(batch), last.batches+1
		h.answered(err)
	}()
	if subscribe {
		return last.Take(ctx, n, silence)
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
func (h *heldLetters) remove(tag uint64) {
	last := h.latest()
	last.Settle(tag, broker.Ack)
	last.held, last.removes = last.held-1, true
	h.justRemoved++
}

// sync returns an error if the broker has taken back the latest batch.
func (h *heldLetters) sync(ctx context.Context) error {
	if len(h.channels) == 0 {
		return nil
	}
	err := h.latest().Sync(ctx)
	h.answered(err)
	return err
}

// answered notes the result of a call to the broker.
func (h *heldLetters) answered(err error) {
	if err == nil {
		h.justRemoved, h.removedBefore = 0, h.justRemoved
	}
}

// mayReturn counts the removed letters that may be back if the channel was lost.
func (h *heldLetters) mayReturn() int { return h.justRemoved + h.removedBefore }

func (h *heldLetters) any() bool {
	return slices.ContainsFunc(h.channels, func(c *channel) bool { return c.held > 0 })
}

// giveBack closes the channels. The queue learns of each closing a little later,
// so it waits for one's letters to show before it closes the next, or returns.
func (h *heldLetters) giveBack(ctx context.Context) (failure error) {
	// They do not show if the queue expires them or hands them to a consumer.
	showing := h.queue.Broker.Status().Connected
	for _, c := range h.channels {
		step, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		want := c.held
		if showing && c.held > 0 {
			state, err := h.queue.Broker.InspectQueue(step, h.queue.Name)
			want, showing = want+state.Messages, err == nil
		}
		if err := c.Close(step); failure == nil {
			failure = err
		}
		showing = showing && failure == nil && (c.held == 0 || h.awaitDepth(step, want, silence+time.Duration(c.held)*100*time.Microsecond))
		cancel()
	}
	return failure
}

func (h *heldLetters) awaitDepth(ctx context.Context, want int, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pauses := wait.Backoff(time.Millisecond, 50*time.Millisecond); wait.Sleep(ctx, pauses.NextBackOff()); {
		if state, err := h.queue.Broker.InspectQueue(ctx, h.queue.Name); err != nil || state.Messages >= want {
			return err == nil
		}
	}
	return false
}
