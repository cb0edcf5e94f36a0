package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// unsentResult is what becomes of a row that a round did not send. Rows with the
// same result are written in one statement.
type unsentResult struct {
	status   string // pending or failed
	attempts int
	reason   string
	probe    *probe // if set, it says when the row is due again
}

func (b *round) noteSent(r *row) {
	if b.sent = append(b.sent, r.id); b.lastBeforeHeld[r.key] == r.id {
		b.freedKeys = append(b.freedKeys, r.key)
	}
	if p := b.probes.limiting(r); p != nil {
		p.noteAccepted()
	}
}

// noteError decides whether a row that was tried is tried again.
func (b *round) noteError(r *row, err error) {
	result := unsentResult{status: pending, attempts: r.attempts + 1, reason: errorText(err)}
	nowhereToGo := errors.Is(err, broker.ErrUnroutable) || errors.Is(err, topology.ErrAccessRefused)
	outOfAttempts := b.config.MaxAttempts > 0 && result.attempts >= b.config.MaxAttempts
	switch {
	case errors.Is(err, broker.ErrInvalid) || warren.OutcomeOf(err).Permanent || nowhereToGo && outOfAttempts:
		result.status = failed
	case errors.Is(err, broker.ErrRefused):
		result.probe = b.probes.obtain(r)
		result.probe.noteRefused(result.reason)
	}
	b.noteUnsent(r, result)
}

func (b *round) noteUnsent(r *row, result unsentResult) {
	b.stoppedKeys[r.key] = r.key != ""
	b.unsent[result] = append(b.unsent[result], r)
}

// record writes down the results. It waits for the database if it must, even if
// the lease is lost, because a row that is not marked is sent again.
func (b *round) record() {
	for pauses := wait.Backoff(50*time.Millisecond, time.Second); ; {
		err := b.tryToRecord(b.work)
		if err == nil {
			return
		}
		if b.reportFault(err); !wait.Sleep(b.work, pauses.NextBackOff()) {
			return
		}
	}
}

func (b *round) tryToRecord(ctx context.Context) error {
	if err := b.store.markSent(ctx, b.sent); err != nil {
		return err
	}
	// Rows with fewer attempts come due first, so that a probe is not always the same row.
	for _, result := range slices.SortedFunc(maps.Keys(b.unsent), func(x, y unsentResult) int { return x.attempts - y.attempts }) {
		rows := b.unsent[result]
		var pause time.Duration
		if result.probe != nil {
			pause = result.probe.postpone(len(rows))
		} else if result.status == pending {
			pause = pauseAfter(result.attempts)
		}
		if err := b.store.markUnsent(ctx, idsOf(rows), result, pause); err != nil {
			return err
		}
		delete(b.unsent, result)
		b.logUnsent(result, rows)
	}
	perKey := fairShare
	if !b.othersWait && len(b.freedKeys) > 0 {
		perKey = max(fairShare, batchSize/2/len(b.freedKeys))
	}
	return b.store.release(ctx, b.freedKeys, perKey)
}

// logUnsent names the first of the rows that were tried. The others only waited for a probe.
func (b *round) logUnsent(result unsentResult, rows []*row) {
	var tried []*row
	for _, r := range rows {
		if r.attempts < result.attempts {
			tried = append(tried, r)
		}
	}
	if len(tried) == 0 {
		return
	}
	about := []any{
		"count", len(tried), "first_row", tried[0].id, "exchange", tried[0].exchange, "routing_key", tried[0].routingKey,
		"attempts", result.attempts, "error", result.reason,
	}
	switch {
	case result.status == failed:
		b.log.Error("warren: outbox messages have failed, and stay until they are resent or discarded", about...)
	case result.probe != nil:
		b.log.Warn("warren: a queue refuses outbox messages; one will be tried again while the rest wait", about...)
	default:
		b.log.Warn("warren: outbox messages will be tried again", about...)
	}
}
