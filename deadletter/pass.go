package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
)

const (
	// Batches start small, to learn how large the letters are, and grow until
	// they fill batchBytes.
	firstBatch, maxBatch = 16, 2000
	batchBytes           = 64 << 20

	// silence is how long a letter that was counted may take to come before the
	// queue is asked whether it still has any.
	silence = 2 * time.Second
)

// pass is one trip from the head of the queue. AMQP shows the next letter only
// to someone who holds those before it, so a pass holds all that it does not
// remove, keeps none of them in memory, and gives them back at its end.
type pass struct {
	*turn
	hands hands
	only  *Selection // of the filter, if it has one

	left   int  // letters of the turn that are yet to be taken
	wanted int  // how many more it is to select
	batch  int  // how many to take next
	passed bool // it has reached letters that no earlier pass gave back
}

// pass calls handle with each batch of the letters that f selects.
func (t *turn) pass(ctx context.Context, f Filter, handle func(*pass, []*Letter) error) error {
	if t.gone >= t.total {
		return nil
	}
	p := &pass{
		turn: t, hands: hands{queue: t.Queue, share: max(minShare, t.total/maxShares)},
		left: t.total - t.gone, only: f.Only, wanted: f.most(), batch: firstBatch,
	}
	later, cancel := lingering(ctx)
	defer cancel()

	var err error
	var batch []*broker.Delivery // what is left of it; handle may ask for more letters
	selects := f.matcher()
	for err == nil && p.left+len(batch) > 0 && p.wanted > 0 {
		most := p.left
		if f.selectsAll() && t.passOver == nil {
			most = min(most, p.wanted)
		}
		if len(batch) == 0 {
			if batch, err = p.take(later, most); err != nil {
				break
			}
		}
		var letters []*Letter
		for ; len(batch) > 0 && p.wanted > 0; batch = batch[1:] {
			if l := newLetter(batch[0]); !p.sentBack(batch[0]) && selects(l) && (t.passOver == nil || !t.passOver(l)) {
				letters, p.wanted = append(letters, l), p.wanted-1
			}
		}
		if err = ctx.Err(); err == nil {
			err = handle(p, letters)
		}
		p.report(0)
	}
	if closeErr := p.close(later); closeErr != nil && (err == nil || errors.Is(err, errPassOver)) {
		return closeErr
	}
	return err
}

// report tells the progress, given how many letters are taken but still to be handled.
func (p *pass) report(pending int) { p.progress(p.total-p.left-pending, p.total) }

// sentBack reports whether d is a letter that this turn sent, which has failed
// again and, by its priority, overtaken those that the turn began with.
func (t *turn) sentBack(d *broker.Delivery) bool { return d.Headers[headerTurn] == t.mark }

// take returns the next batch, of at most the given size.
func (p *pass) take(ctx context.Context, most int) ([]*broker.Delivery, error) {
	n := min(p.batch, most)
	batch, err := p.hands.take(ctx, n, p.lasting)
	if err != nil {
		return nil, fmt.Errorf("reading was cut short, and the broker has taken back what was held: %w", err)
	}
	bytes := 1
	for _, d := range batch {
		bytes += len(d.Body)
		p.passed = !d.Redelivered
		if !p.sentBack(d) {
			p.left--
		}
	}
	fits := batchBytes / (bytes/max(len(batch), 1) + 1)
	p.batch = max(1, min(p.batch*16, fits, maxBatch))
	if len(batch) < n { // some expired or went to a consumer, or else the broker is slow
		state, err := p.Broker.InspectQueue(ctx, p.Name)
		if err != nil {
			return nil, err
		}
		if len(batch) == 0 && state.Messages > 0 && state.Consumers > 0 {
			return nil, fmt.Errorf("queue %q: %w: it delivers only to another consumer", p.Name, ErrBusy)
		}
		p.left = min(p.left, state.Messages)
	}
	return batch, nil
}

// remove deletes a letter of the latest batch from the queue.
func (p *pass) remove(l *Letter) {
	p.hands.remove(l.tag)
	p.gone++
	if p.only != nil {
		p.only.remove(l)
	}
}

// close gives back what is held, and returns once the next reader would see it.
func (p *pass) close(ctx context.Context) error {
	// A quorum queue puts what comes back behind what came back earlier. To keep
	// the order, a pass that gives back any letter must take all of those too.
	var err error
	for err == nil && !p.classic && p.risk == "" && p.hands.holding() && p.left > 0 && !p.passed {
		_, err = p.take(ctx, p.left)
		p.report(0)
	}
	return cmp.Or(p.hands.giveBack(ctx), err)
}
