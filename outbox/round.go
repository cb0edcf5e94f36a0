package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	batchBytes     = 8 << 20 // a round takes no more rows once it has this much
	maxRun         = 64      // the most rows of one key in a round
	publishTimeout = 30 * time.Second
	maxPause       = time.Minute // between the attempts of one row
)

// round is one batch of rows on its way to the broker.
//
// The broker can refuse one message and take the next, so a message waits for
// the confirm of the one before it in its key. A round therefore goes in waves:
// the first has every row with no key and the first row of each key, the second
// the second of each key, and so on.
type round struct {
	*relay
	waves [][]row

	// last has, for a key whose next row after this round is held, the row to wait for.
	last map[string]int64

	sent     []int64
	setbacks map[setback][]int64
	stopped  map[string]bool // keys of which a row was not sent
	unblock  []string        // keys whose last row was
}

// round sends what is due, and reports whether anything was.
func (r *relay) round(ctx context.Context) (found bool, err error) {
	due, err := r.store.due(ctx)
	if len(due) == 0 || err != nil {
		return false, err
	}
	for i, size := 0, 0; i < len(due); i++ {
		if size += due[i].bytes; size >= batchBytes {
			due = due[:i+1]
		}
	}
	b := &round{relay: r, last: map[string]int64{}, setbacks: map[setback][]int64{}, stopped: map[string]bool{}}
	if err := b.arrange(ctx, due); err != nil {
		return true, err
	}
	err = b.send(ctx)
	b.record()
	return true, err
}

// arrange puts in waves the rows that are next in their key, and holds the rest.
func (b *round) arrange(ctx context.Context, due []row) error {
	b.waves = make([][]row, maxRun)
	keyed, want := map[int64]row{}, map[string]int{}
	for _, r := range due {
		if r.key == "" {
			b.waves[0] = append(b.waves[0], r)
		} else {
			keyed[r.id] = r
			want[r.key] = min(max(want[r.key], 1), maxRun) + 1 // and the one after them
		}
	}
	lines, err := b.store.heads(ctx, want)
	if err != nil {
		return err
	}
	var stranded []string
	for key, line := range lines {
		for i, p := range line {
			r, isDue := keyed[p.id]
			if isDue && i < maxRun {
				b.waves[i] = append(b.waves[i], r)
				delete(keyed, p.id)
				continue
			}
			if i > 0 && (isDue || p.status == held) {
				b.last[key] = line[i-1].id
			} else if p.status == held {
				stranded = append(stranded, key)
			}
			break
		}
	}
	if err := b.store.hold(ctx, slices.Sorted(maps.Keys(keyed))); err != nil {
		return err
	}
	return b.store.release(ctx, stranded)
}

// send publishes the waves. An error means that the broker is out of reach.
func (b *round) send(ctx context.Context) error {
	var ids []int64
	for _, wave := range b.waves {
		slices.SortFunc(wave, func(x, y row) int { return cmp.Compare(x.id, y.id) })
		for _, r := range wave {
			ids = append(ids, r.id)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	loaded, err := b.store.load(ctx, ids)
	if err != nil {
		return err
	}
	for _, wave := range b.waves {
		var rows []row
		var msgs []*broker.Message
		for _, r := range wave {
			c, exists := loaded[r.id]
			if !exists || b.stopped[r.key] {
				continue
			}
			if m, err := c.decode(); err != nil {
				b.note(r, err)
			} else {
				rows, msgs = append(rows, r), append(msgs, m)
			}
		}
		if err := b.publish(ctx, rows, msgs); err != nil {
			return err
		}
	}
	return nil
}

func (b *round) publish(ctx context.Context, rows []row, msgs []*broker.Message) error {
	if len(msgs) == 0 || b.running.Err() != nil {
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
	var unclear []int
	for i, err := range errs {
		unknown := errors.Is(err, broker.ErrOutcomeUnknown)
		switch {
		case err == nil:
			b.note(rows[i], nil)
		case timedOut || errors.Is(err, broker.ErrClosed):
			outage = fmt.Errorf("publishing: %w", err)
			if unknown && ctx.Err() == nil { // its queue may never answer, so others go first next time
				b.note(rows[i], err)
			}
		case unknown && !errors.Is(err, broker.ErrRefused) && len(msgs) > 1:
			unclear = append(unclear, i)
		default:
			b.note(rows[i], err)
		}
	}
	// A message that closes the channel takes the confirms of the others with it.
	// Sent alone, each gets an answer of its own.
	for _, i := range unclear {
		if outage == nil {
			outage = b.publish(ctx, rows[i:i+1], msgs[i:i+1])
		}
	}
	return outage
}

// note takes the result of an attempt.
func (b *round) note(r row, err error) {
	if err == nil {
		if b.sent = append(b.sent, r.id); b.last[r.key] == r.id {
			b.unblock = append(b.unblock, r.key)
		}
		return
	}
	b.stopped[r.key] = r.key != ""
	s := setback{status: pending, attempts: r.attempts + 1, reason: text.Cut(strings.ReplaceAll(err.Error(), "\x00", ""), 1024)}
	nowhere := errors.Is(err, broker.ErrUnroutable) || errors.Is(err, topology.ErrAccessRefused)
	if errors.Is(err, broker.ErrInvalid) || warren.OutcomeOf(err).Permanent || nowhere && s.attempts >= b.config.MaxAttempts {
		s.status = failed
	} else {
		s.pause = min(time.Second<<min(r.attempts, 10), maxPause)
	}
	b.setbacks[s] = append(b.setbacks[s], r.id)
}

// record writes down the results. It waits for the database if it must, lease or
// no lease, because a row that is not marked is sent again.
func (b *round) record() {
	for pauses := wait.Backoff(50*time.Millisecond, time.Second); ; {
		err := b.tryToRecord(b.work)
		if err == nil {
			return
		}
		if b.report(err); !wait.Sleep(b.work, pauses.NextBackOff()) {
			return
		}
	}
}

func (b *round) tryToRecord(ctx context.Context) error {
	if err := b.store.markSent(ctx, b.sent); err != nil {
		return err
	}
	for s, ids := range b.setbacks {
		if err := b.store.markUnsent(ctx, ids, s); err != nil {
			return err
		}
		delete(b.setbacks, s)
		about := []any{"count", len(ids), "first_row", ids[0], "attempts", s.attempts, "error", s.reason}
		if s.status == failed {
			b.log.Error("warren: outbox messages have failed, and stay until they are resent or discarded", about...)
		} else {
			b.log.Warn("warren: outbox messages will be tried again", about...)
		}
	}
	return b.store.release(ctx, b.unblock)
}
