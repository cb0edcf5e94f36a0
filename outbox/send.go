package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
)

const (
	publishTimeout = 30 * time.Second

	// longRound ends a round that has gone past the fair share of a key, since
	// rows of other keys may have been written meanwhile.
	longRound = 500 * time.Millisecond
)

// send publishes the steps. An error means that the database or the broker is out of reach.
func (b *round) send(ctx context.Context) error {
	var rows []*row
	for i, step := range b.steps {
		b.steps[i] = b.withoutWaiting(step)
		rows = append(rows, b.steps[i]...)
	}
	if err := b.store.load(ctx, rows); err != nil {
		return err
	}
	start := time.Now()
	for i, step := range b.steps {
		if i >= fairShare && time.Since(start) > longRound {
			break
		}
		for len(step) > 0 {
			var now []*row
			now, step = b.withinWindows(b.withoutWaiting(step))
			if err := b.publish(ctx, now); err != nil {
				return err
			}
		}
	}
	return nil
}

// withoutWaiting removes the rows that are behind an unsent row of their key, and
// postpones those whose probe is paused.
func (b *round) withoutWaiting(rows []*row) []*row {
	return slices.DeleteFunc(rows, func(r *row) bool {
		if b.stoppedKeys[r.key] {
			return true
		}
		p := b.probes.limiting(r)
		if p == nil || !p.paused() {
			return false
		}
		b.noteUnsent(r, unsentResult{status: pending, attempts: r.attempts, reason: p.reason, probe: p})
		return true
	})
}

// withinWindows splits rows into those that their probes allow now, and the rest.
func (b *round) withinWindows(rows []*row) (now, later []*row) {
	if len(b.probes) == 0 {
		return rows, nil
	}
	taken := map[*probe]int{}
	for _, r := range rows {
		if p := b.probes.limiting(r); p == nil || taken[p] < p.window {
			now = append(now, r)
			taken[p]++
		} else {
			later = append(later, r)
		}
	}
	return now, later
}

// publish sends rows in one call, and notes the result of each.
func (b *round) publish(ctx context.Context, rows []*row) error {
	if b.running.Err() != nil {
		return nil
	}
	rows, msgs := b.decode(rows)
	if len(msgs) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, publishTimeout)
	errs := broker.PublishEach(limited, b.broker, msgs...)
	timedOut := limited.Err() != nil
	cancel()

	var outage error
	var unclear []*row
	for i, err := range errs {
		unknown := errors.Is(err, broker.ErrOutcomeUnknown)
		switch {
		case err == nil:
			b.noteSent(rows[i])
		case timedOut || errors.Is(err, broker.ErrClosed):
			outage = fmt.Errorf("publishing: %w", err)
			if unknown && ctx.Err() == nil { // its queue may never answer, so others go first next time
				b.noteError(rows[i], err)
			}
		case unknown && !errors.Is(err, broker.ErrRefused) && len(msgs) > 1:
			unclear = append(unclear, rows[i])
		default:
			b.noteError(rows[i], err)
		}
	}
	// A message that closes the channel takes the confirms of the others with it.
	// Sent alone, each gets an answer of its own.
	for i := 0; i < len(unclear) && outage == nil; i++ {
		outage = b.publish(ctx, unclear[i:i+1])
	}
	return outage
}

// decode returns the rows that can be sent, and their messages.
func (b *round) decode(rows []*row) (valid []*row, msgs []*broker.Message) {
	for _, r := range rows {
		if !r.loaded { // it was deleted since the round began
			continue
		}
		if m, err := r.decode(); err != nil {
			b.noteError(r, err)
		} else {
			valid, msgs = append(valid, r), append(msgs, m)
		}
	}
	return valid, msgs
}
