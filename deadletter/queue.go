// Package deadletter finds out why messages failed, and sends them again. It
// needs only AMQP.
//
// A [Queue] browses, replays, discards, exports and imports the letters of one
// dead-letter queue, whether Warren, Spring or the broker put them there.
// [Mount] serves the requeue command. Package console and the warren command
// are built on this one.
package deadletter

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// Queue is a dead-letter queue. Broker and Name are required.
//
// Its methods work on the letters that were there when they began, so they end
// however fast more arrive. What they do not remove stays, in order. They take
// turns at the queue with those of every other goroutine and process.
type Queue struct {
	Broker broker.Broker
	Name   string

	// AcceptRisk goes ahead where the error would be [ErrRisky].
	AcceptRisk bool

	// Wait is how long to wait for someone else to finish before giving up with
	// [ErrBusy]. The default is 10 seconds.
	Wait time.Duration

	// Progress, if set, is told now and then how many letters have been gone
	// through, out of how many at most, starting with 0 once the wait is over.
	// It is called on the caller's goroutine.
	Progress func(done, total int)

	// Removed, if set, is told of each letter that is replayed or discarded. It is
	// called on the caller's goroutine.
	Removed func(*Letter)
}

// Browse calls visit for each letter that f selects, in queue order, and removes
// none. It stops at visit's first error, and returns it.
func (q Queue) Browse(ctx context.Context, f Filter, visit func(*Letter) error) error {
	return q.onePass(ctx, f, func(_ *pass, letters []*Letter) error {
		for _, l := range letters {
			if err := visit(l); err != nil {
				return err
			}
		}
		return nil
	})
}

// Discard deletes the letters that f selects, for good, and returns how many.
// The zero Filter selects them all.
func (q Queue) Discard(ctx context.Context, f Filter) (n int, err error) {
	err = q.onePass(ctx, f, func(p *pass, letters []*Letter) error {
		for _, l := range letters {
			p.remove(l)
		}
		n += len(letters)
		return nil
	})
	return n, err
}

// onePass locks the queue and makes one pass.
func (q Queue) onePass(ctx context.Context, f Filter, handle func(*pass, []*Letter) error) error {
	lq, err := q.open(ctx, f)
	if err != nil {
		return err
	}
	defer lq.unlock(ctx)
	return lq.pass(ctx, f, handle)
}

func (q Queue) progress(done, total int) {
	if q.Progress != nil {
		q.Progress(done, total)
	}
}

// Names returns the names of a topology's dead-letter queues, sorted.
func Names(p *topology.Plan) []string {
	var names []string
	for _, q := range p.Queues {
		to := q.DeadLetter
		switch {
		case q.Role == topology.RoleDeadLetter:
			names = append(names, q.Name)
		case q.Role != topology.RoleWork || to == nil:
		case q.Arguments["x-message-ttl"] != nil: // a waiting queue's target is a work queue
		case to.Queue != "":
			names = append(names, to.Queue)
		default:
			for _, b := range p.Bindings {
				if b.Exchange == to.Exchange && b.RoutingKey == to.RoutingKey && b.Queue != "" {
					names = append(names, b.Queue)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
