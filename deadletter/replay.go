package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	// maxInFlight is how many letters are sent before any is removed, and so how
	// many a crash can duplicate.
	maxInFlight    = 1000
	publishTimeout = time.Minute

	// maxHold keeps a slow replay within the broker's consumer timeout, which is
	// 30 minutes by default. After so long it gives back all and starts a new pass.
	maxHold = 4 * time.Minute

	maxReasons = 100

	// headerTurn holds turn.mark.
	headerTurn = "x-warren-replay"
)

var errPassOver = errors.New("the pass has held its letters long enough")

// ReplayOptions adjusts [Queue.Replay]. The zero value replays at full speed.
type ReplayOptions struct {
	// Rate is the most letters to send in a second.
	Rate float64

	// DryRun sends and removes nothing, and reports what would be.
	DryRun bool
}

// Report is what a replay did.
type Report struct {
	Replayed int `json:"replayed"`

	// Stayed counts the selected letters that could not be sent, by reason.
	Stayed map[string]int `json:"stayed,omitempty"`
}

func (r *Report) stay(reason string) {
	if r.Stayed == nil {
		r.Stayed = map[string]int{}
	}
	if r.Stayed[reason] == 0 && len(r.Stayed) >= maxReasons {
		reason = "other reasons"
	}
	r.Stayed[reason]++
}

// Replay sends each letter that f selects to the queue it failed in, and to no
// other. Its handler sees the first attempt, with the original exchange, routing
// key and trace. A letter is removed only once the broker has its copy, so a crash
// loses none, but may leave up to 1,000 in both queues.
//
// A letter whose origin is unknown, gone or full, or that has
// [broker.HeaderUnreadable], stays, and is in the report rather than an error.
// The report holds even when there is an error.
func (q Queue) Replay(ctx context.Context, f Filter, opts ReplayOptions) (Report, error) {
	if !(opts.Rate >= 0) {
		return Report{}, fmt.Errorf("a rate of %v is not a number of letters a second", opts.Rate)
	}
	r := &replay{ReplayOptions: opts, hold: maxHold}
	err := r.run(ctx, q, f)
	return r.Report, err
}

type replay struct {
	ReplayOptions
	Report
	hold time.Duration

	// threshold is set for the requeue command, which counts its replays, and
	// moves a letter that it cannot send to the back of the queue.
	threshold int

	pace    *rate.Limiter     // nil at full speed
	origins map[string]string // why each cannot be sent to, or ""
}

func (r *replay) run(ctx context.Context, q Queue, f Filter) error {
	t, err := q.takeTurn(ctx, f)
	if err != nil {
		return err
	}
	defer t.end(ctx)
	if r.threshold > 0 && t.classic {
		t.passOver = func(l *Letter) bool { return r.keepsTheHead(ctx, q.Broker, l) }
	}
	step := maxInFlight
	if r.Rate > 0 && !r.DryRun {
		step = int(min(max(r.Rate/20, 1), maxInFlight))
		r.pace = rate.NewLimiter(rate.Limit(r.Rate), step)
	}
	for limit := f.Limit; ; {
		began, before := time.Now(), r.Replayed
		err := t.pass(ctx, f, func(p *pass, letters []*Letter) error {
			pending := len(letters)
			for some := range slices.Chunk(letters, step) {
				// A queue that counts returns is not made to take its letters back.
				if r.pace != nil && t.risk == "" && r.Replayed > before && time.Since(began) > r.hold {
					return errPassOver
				}
				if err := r.send(ctx, p, some); err != nil {
					return err
				}
				pending -= len(some)
				p.report(pending)
			}
			return nil
		})
		if !errors.Is(err, errPassOver) {
			return err
		}
		r.Stayed = nil // the next pass meets them again
		if limit > 0 {
			f.Limit = limit - r.Replayed
		}
	}
}

// send publishes copies of letters, and removes those that the broker confirms.
func (r *replay) send(ctx context.Context, p *pass, letters []*Letter) error {
	var going, staying []*Letter
	for _, l := range letters {
		if reason, err := r.obstacle(ctx, p.Broker, l); err != nil {
			return err
		} else if reason != "" {
			r.stay(reason)
			staying = append(staying, l)
		} else {
			going = append(going, l)
		}
	}
	if r.DryRun {
		r.Replayed += len(going)
		return nil
	}
	if r.pace != nil {
		if err := r.pace.WaitN(ctx, len(going)); err != nil {
			return err
		}
	}
	err := p.move(ctx, going, r.copyOf, func(l *Letter, refusal error) {
		if refusal == nil {
			r.Replayed++
			return
		}
		r.stay(fmt.Sprintf("queue %q did not take it: %v", l.Origin.Queue, refusal))
		staying = append(staying, l)
	})
	if err != nil || r.threshold == 0 {
		return err
	}
	return p.move(ctx, staying, func(l *Letter) *broker.Message { return addressed(&l.Message, p.Name) }, func(_ *Letter, refusal error) {
		if refusal != nil { // it stays at the head, where it would use up the count of every command
			p.wanted++
		}
	})
}

// keepsTheHead reports whether l has to stay, and has a priority. A classic queue
// may put its copy back in front, where it would use up the count of every command.
func (r *replay) keepsTheHead(ctx context.Context, b broker.Broker, l *Letter) bool {
	if l.Priority == 0 {
		return false
	}
	reason, _ := r.obstacle(ctx, b, l) // the pass sees for itself that ctx has ended
	if reason != "" {
		r.stay(reason)
	}
	return reason != ""
}

// obstacle returns why l cannot be replayed, or "".
func (r *replay) obstacle(ctx context.Context, b broker.Broker, l *Letter) (string, error) {
	queue := l.Origin.Queue
	switch {
	case r.threshold > 0 && l.Requeues >= r.threshold:
		return fmt.Sprintf("it has reached the threshold of %d requeues", r.threshold), nil
	case l.Headers[broker.HeaderUnreadable] != nil:
		return "some of its headers cannot be read, so it would not be sent whole", nil
	case queue == "" || len(queue) > field.MaxName:
		return "its headers do not say which queue it came from", nil
	}
	reason, known := r.origins[queue]
	if known {
		return reason, nil
	}
	// Any other refusal to tell leaves it to the publish.
	if _, err := b.InspectQueue(ctx, queue); errors.Is(err, topology.ErrNotFound) {
		reason = fmt.Sprintf("queue %q no longer exists", queue)
	}
	if r.origins == nil || len(r.origins) >= maxGroups {
		r.origins = map[string]string{}
	}
	r.origins[queue] = reason
	return reason, ctx.Err()
}

// copyOf returns l as its origin's next delivery.
func (r *replay) copyOf(l *Letter) *broker.Message {
	m := l.Forward()
	m.Exchange, m.RoutingKey, m.TTL, m.Transient = "", l.Origin.Queue, 0, false
	m.Headers[broker.HeaderOriginalQueue] = l.Origin.Queue
	m.Headers[broker.HeaderOriginalExchange] = l.Origin.Exchange
	m.Headers[broker.HeaderOriginalRoutingKey] = l.Origin.RoutingKey
	if r.threshold > 0 {
		m.Headers[HeaderRequeueCount] = int32(l.Requeues + 1)
	}
	return m
}

// move replaces letters with their copies, and tells done of each that has moved
// or was refused. It returns an error if the fate of any is unknown.
func (p *pass) move(ctx context.Context, letters []*Letter, copyOf func(*Letter) *broker.Message, done func(l *Letter, refusal error)) error {
	if len(letters) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	// If the broker has taken the letters back, sending them would duplicate them.
	if err := p.hands.sync(ctx); err != nil {
		return fmt.Errorf("queue %q: the replay was cut short; what was not sent is still there: %w", p.Name, err)
	}
	copies := make([]*broker.Message, len(letters))
	for i, l := range letters {
		copies[i] = copyOf(l)
		if delete(copies[i].Headers, headerTurn); l.Priority > 0 {
			copies[i].Headers[headerTurn] = p.mark
		}
	}
	ctx, linger := lingering(ctx)
	defer linger()
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	var failure error
	for i, err := range broker.PublishEach(ctx, p.Broker, copies...) {
		switch {
		case err == nil:
			p.remove(letters[i])
			done(letters[i], nil)
		case refused(err):
			done(letters[i], err)
		case failure == nil:
			failure = fmt.Errorf("sending to queue %q: %w; the letters are still in %q", copies[i].RoutingKey, err, p.Name)
		}
	}
	return failure
}

// refused reports whether err is about one message, which the broker does not have.
func refused(err error) bool {
	return !errors.Is(err, broker.ErrOutcomeUnknown) &&
		(errors.Is(err, broker.ErrUnroutable) || errors.Is(err, broker.ErrRefused) || errors.Is(err, broker.ErrInvalid))
}
