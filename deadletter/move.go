package deadletter

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

const (
	// maxInFlight is how many letters are sent before any is removed. A crash can
	// duplicate twice as many: these, and those whose removal was still on its way.
	maxInFlight    = 500
	publishTimeout = time.Minute

	// headerMark holds lockedQueue.mark.
	headerMark = "x-warren-replay"
)

// move replaces letters with their copies, and tells done of each that has moved
// or was refused. It returns an error if the fate of any is unknown.
func (p *pass) move(ctx context.Context, letters []*Letter, copies []*broker.Message, done func(i int, refusal error)) error {
	if len(letters) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	// If the broker has taken the letters back, sending them would duplicate them.
	if err := p.held.sync(ctx); err != nil {
		return p.cutShort(err)
	}
	for _, m := range copies {
		if delete(m.Headers, headerMark); m.Priority > 0 {
			m.Headers[headerMark] = p.mark
		}
	}
	ctx, release := wait.Outlast(ctx, grace)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	var failure error
	for i, err := range broker.PublishEach(ctx, p.Broker, copies...) {
		switch {
		case err == nil:
			p.remove(letters[i])
			done(i, nil)
		case refused(err):
			done(i, err)
		case failure == nil:
			failure = p.notSent(copies[i].RoutingKey, err)
		}
		if errors.Is(err, broker.ErrOutcomeUnknown) {
			p.unsure++
		}
	}
	return failure
}

// refused reports whether err is about one message, which the broker does not have.
func refused(err error) bool {
	return !errors.Is(err, broker.ErrOutcomeUnknown) &&
		(errors.Is(err, broker.ErrUnroutable) || errors.Is(err, broker.ErrRefused) || errors.Is(err, broker.ErrInvalid))
}
