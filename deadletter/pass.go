package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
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
	*lockedQueue
	held heldLetters
	only *Selection // of the filter, if it has one

	left         int  // letters that are yet to be taken
	wanted       int  // how many more it is to select
	batch        int  // how many to take next
	reachedFresh bool // it has reached letters that no earlier pass gave back
}

// pass calls handle with each batch of the letters that f selects.
func (lq *lockedQueue) pass(ctx context.Context, f Filter, handle func(*pass, []*Letter) error) error {
	if lq.removed >= lq.total {
		return nil
	}
	p := &pass{
		lockedQueue: lq, held: heldLetters{queue: lq.Queue, share: max(minShare, lq.total/maxShares)}, only: f.Only,
		left: lq.total - lq.removed, wanted: f.most(), batch: firstBatch,
	}
	later, cancel := wait.Outlast(ctx, grace)
	defer cancel()

	var err error
	var batch []*broker.Delivery // what is left of it; handle may ask for more letters
	selects := f.matcher()
	for err == nil && p.left+len(batch) > 0 && p.wanted > 0 {
		most := p.left
		if f.selectsAll() && lq.skip == nil {
			most = min(most, p.wanted)
		}
		if len(batch) == 0 {
			if batch, err = p.take(later, most); err != nil {
				break
			}
		}
		var letters []*Letter
		for ; len(batch) > 0 && p.wanted > 0; batch = batch[1:] {
			l := Read(&batch[0].Message)
			if l.tag = batch[0].Tag; !p.sentBack(batch[0]) && selects(l) && (lq.skip == nil || !lq.skip(l)) {
				letters, p.wanted = append(letters, l), p.wanted-1
			}
		}
		if err = ctx.Err(); err == nil {
			err = handle(p, letters)
		}
		p.report(0)
	}
	if closeErr := p.close(later); closeErr != nil && (err == nil || errors.Is(err, errHeldTooLong)) {
		return closeErr
	}
	return err
}

// report tells the progress, given how many letters are taken but still to be handled.
func (p *pass) report(pending int) { p.progress(p.total-p.left-pending, p.total) }

// sentBack reports whether d was replayed under this lock, has failed again and,
// by its priority, has overtaken the letters that were there at the start.
func (p *pass) sentBack(d *broker.Delivery) bool { return d.Headers[headerMark] == p.mark }

// take returns the next batch, of at most the given size.
func (p *pass) take(ctx context.Context, most int) ([]*broker.Delivery, error) {
	n := min(p.batch, most)
	batch, err := p.held.take(ctx, n, p.outlivesConsumers)
	if err != nil && p.left == p.total && p.Broker.Status().Connected {
		return nil, err // the broker refuses to let the queue be read
	} else if err != nil {
		return nil, p.cutShort(err)
	}
	bytes := 1
	for _, d := range batch {
		bytes += len(d.Body)
		p.reachedFresh = !d.Redelivered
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
	p.held.remove(l.tag)
	p.removed++
	if p.only != nil {
		p.only.remove(l)
	}
	if p.Removed != nil {
		p.Removed(l)
	}
}

// close gives back what is held, and returns once the next reader would see it.
func (p *pass) close(ctx context.Context) error {
	// A quorum queue puts what comes back behind what came back earlier. To keep
	// the order, a pass that gives back any letter must take all of those too.
	var err error
	for err == nil && !p.classic && p.risk == "" && p.held.any() && p.left > 0 && !p.reachedFresh {
		_, err = p.take(ctx, p.left)
		p.report(0)
	}
	if lost := p.held.giveBack(ctx); lost != nil {
		p.unsure += p.held.mayReturn()
		return p.cutShort(lost)
	}
	return err
}
