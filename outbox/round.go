package outbox

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

const (
	// batchBytes ends a round's batch once its rows are this large together.
	batchBytes = 8 << 20

	// fairShare is the most rows of one key that a round sends while other rows are waiting.
	fairShare = 64
)

// round is one batch of rows on its way to the broker.
//
// The broker can refuse one message and take the next, so a message waits for
// the confirm of the one before it in its key. A round therefore goes in steps:
// the first has every row with no key and the first row of each key, the second
// has the second row of each key, and so on.
type round struct {
	*relay
	steps [][]*row

	// othersWait is true if rows outside the batch may be waiting for the round to end.
	othersWait bool

	// lastBeforeHeld has, for each key that goes on with held rows, the row that they wait for.
	lastBeforeHeld map[string]int64

	sent        []int64
	unsent      map[unsentResult][]*row
	stoppedKeys map[string]bool // keys of which a row was not sent
	freedKeys   []string        // keys whose held rows are next
}

// sendRound sends what is due, and reports whether anything was.
func (r *relay) sendRound(ctx context.Context) (found bool, err error) {
	due, err := r.store.due(ctx)
	if len(due) == 0 || err != nil {
		return false, err
	}
	r.inRound.Store(true)
	defer r.inRound.Store(false)
	r.probes.prune()

	batch, scheduled := takeBatch(due)
	activated, err := r.store.activate(ctx, scheduled)
	if len(batch) == 0 || err != nil {
		return activated > 0, err
	}
	b := &round{
		relay: r, othersWait: len(due) == batchSize || len(batch) < len(due),
		lastBeforeHeld: map[string]int64{}, unsent: map[unsentResult][]*row{}, stoppedKeys: map[string]bool{},
	}
	if key := batch[0].key; b.othersWait && key != "" && !slices.ContainsFunc(batch, func(r *row) bool { return r.key != key }) {
		if b.othersWait, err = r.store.othersMayBeDue(ctx, key); err != nil {
			return true, err
		}
	}
	if err := b.arrange(ctx, batch); err != nil {
		return true, err
	}
	err = b.send(ctx)
	b.record()
	return true, err
}

// takeBatch returns the first rows that fit in a round, and the ids of the scheduled rows.
func takeBatch(due []row) (batch []*row, scheduled []int64) {
	size := 0
	for i := range due {
		if r := &due[i]; r.scheduled {
			scheduled = append(scheduled, r.id)
		} else if size < batchBytes {
			batch, size = append(batch, r), size+r.bytes
		}
	}
	return batch, scheduled
}

// arrange puts into steps the rows that are next in their key, and holds the rest.
func (b *round) arrange(ctx context.Context, batch []*row) error {
	share := batchSize
	if b.othersWait {
		share = fairShare
	}
	b.steps = make([][]*row, 1, share)
	keyed, want := map[int64]*row{}, map[string]int{}
	for _, r := range batch {
		if r.key == "" {
			b.steps[0] = append(b.steps[0], r)
		} else {
			keyed[r.id] = r
			want[r.key] = min(max(want[r.key], 1), share) + 1 // and the one after them
		}
	}
	unsent, err := b.store.firstUnsent(ctx, want)
	if err != nil {
		return err
	}
	var stranded []string
	for key, rows := range unsent {
		for i, next := range rows {
			r, isDue := keyed[next.id]
			if isDue && i < share {
				if i == len(b.steps) {
					b.steps = append(b.steps, nil)
				}
				b.steps[i] = append(b.steps[i], r)
				delete(keyed, next.id)
				continue
			}
			if i > 0 && (isDue || next.status == held) {
				b.lastBeforeHeld[key] = rows[i-1].id
			} else if next.status == held {
				stranded = append(stranded, key)
			}
			break
		}
	}
	// Rows with fewer attempts go first, so that a probe is not always the same row.
	for _, step := range b.steps {
		slices.SortFunc(step, func(x, y *row) int { return cmp.Or(x.attempts-y.attempts, cmp.Compare(x.id, y.id)) })
	}
	if err := b.store.hold(ctx, slices.Sorted(maps.Keys(keyed))); err != nil {
		return err
	}
	return b.store.release(ctx, stranded, fairShare)
}
