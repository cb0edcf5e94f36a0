package deadletter

import (
	"cmp"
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
	// maxHold keeps a slow replay within the broker's consumer timeout, which is
	// 30 minutes by default. After so long it gives back all and starts a new pass.
	maxHold = 4 * time.Minute

	maxReasons = 100
)

var errHeldTooLong = errors.New("the pass has held its letters long enough")

// ReplayOptions adjusts [Queue.Replay]. The zero value replays at full speed.
type ReplayOptions struct {
	// Rate is the most letters to send in a second.
	Rate float64

	// DryRun sends and removes nothing, and reports what would be.
	DryRun bool

	// To names a queue to send the letters to, in place of those they failed in.
	// It also serves letters whose origin is unknown.
	To string

	// Edit, if set, changes each copy before it is sent, which is then marked with
	// [HeaderEdited]. The copy is without its record of failure, and shares its
	// body with the letter. An error leaves the letter in the queue, with that reason.
	Edit func(*broker.Message) error
}

// Report is what a replay did.
type Report struct {
	Replayed int `json:"replayed"`

	// Stayed counts the selected letters that could not be sent, by reason.
	Stayed map[string]int `json:"stayed,omitempty"`

	// Unsure is how many letters, at most, may now be in both queues, because an
	// error hid whether the broker got their copy or their removal.
	Unsure int `json:"unsure,omitempty"`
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
	if opts.To == q.Name {
		return Report{}, fmt.Errorf("the letters are in queue %q already", q.Name)
	}
	if opts.To != "" {
		// A user who may only write to it learns the rest from the publish.
		if _, err := q.Broker.InspectQueue(ctx, opts.To); err != nil && !errors.Is(err, topology.ErrAccessRefused) {
			return Report{}, err
		}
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
	targets map[string]string // for each queue, why it cannot be sent to, or ""
}

func (r *replay) run(ctx context.Context, q Queue, f Filter) error {
	lq, err := q.open(ctx, f)
	if err != nil {
		return err
	}
	defer lq.unlock(ctx)
	if r.threshold > 0 && lq.classic {
		lq.skip = func(l *Letter) bool { return r.staysAtHead(ctx, q.Broker, l) }
	}
	step := maxInFlight
	if r.Rate > 0 && !r.DryRun {
		step = int(min(max(r.Rate/20, 1), maxInFlight))
		r.pace = rate.NewLimiter(rate.Limit(r.Rate), step)
	}
	for limit := f.Limit; ; {
		began, before := time.Now(), r.Replayed
		err := lq.pass(ctx, f, func(p *pass, letters []*Letter) error {
			pending := len(letters)
			for some := range slices.Chunk(letters, step) {
				// A queue that counts returns is not made to take its letters back.
				if r.pace != nil && lq.risk == "" && r.Replayed > before && time.Since(began) > r.hold {
					return errHeldTooLong
				}
				if err := r.send(ctx, p, some); err != nil {
					return err
				}
				pending -= len(some)
				p.report(pending)
			}
			return nil
		})
		if r.Unsure = lq.unsure; !errors.Is(err, errHeldTooLong) {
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
	var copies []*broker.Message
	stay := func(l *Letter, reason string) {
		r.stay(reason)
		staying = append(staying, l)
	}
	for _, l := range letters {
		if reason, err := r.obstacle(ctx, p.Broker, l); err != nil {
			return err
		} else if reason != "" {
			stay(l, reason)
		} else if m, err := r.copyOf(l); err != nil {
			stay(l, fmt.Sprintf("it could not be edited: %v", err))
		} else {
			going, copies = append(going, l), append(copies, m)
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
	err := p.move(ctx, going, copies, func(i int, refusal error) {
		if refusal == nil {
			r.Replayed++
		} else {
			stay(going[i], fmt.Sprintf("queue %q did not take it: %v", copies[i].RoutingKey, refusal))
		}
	})
	if err != nil || r.threshold == 0 {
		return err
	}
	return p.moveToBack(ctx, staying)
}

// moveToBack keeps letters that the requeue command cannot send from using up the
// count of every command. One that cannot be moved either is not counted.
func (p *pass) moveToBack(ctx context.Context, letters []*Letter) error {
	copies := make([]*broker.Message, len(letters))
	for i, l := range letters {
		copies[i] = addressed(&l.Message, p.Name)
	}
	return p.move(ctx, letters, copies, func(_ int, refusal error) {
		if refusal != nil {
			p.wanted++
		}
	})
}

// staysAtHead reports whether l has to stay, and has a priority. A classic queue
// may put its copy back in front, where it would use up the count of every command.
func (r *replay) staysAtHead(ctx context.Context, b broker.Broker, l *Letter) bool {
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
	queue := cmp.Or(r.To, l.Origin.Queue)
	switch {
	case r.threshold > 0 && l.Requeues >= r.threshold:
		return fmt.Sprintf("it has reached the threshold of %d requeues", r.threshold), nil
	case l.Headers[broker.HeaderUnreadable] != nil:
		return "some of its headers cannot be read, so it would not be sent whole", nil
	case queue == "" || len(queue) > field.MaxName:
		return "its headers do not say which queue it came from", nil
	}
	reason, known := r.targets[queue]
	if known {
		return reason, nil
	}
	// Any other refusal to tell leaves it to the publish.
	if _, err := b.InspectQueue(ctx, queue); errors.Is(err, topology.ErrNotFound) {
		reason = fmt.Sprintf("queue %q no longer exists", queue)
	}
	if r.targets == nil || len(r.targets) >= maxGroups {
		r.targets = map[string]string{}
	}
	r.targets[queue] = reason
	return reason, ctx.Err()
}

// copyOf returns l as the next delivery of the queue that it is sent to.
func (r *replay) copyOf(l *Letter) (*broker.Message, error) {
	m := l.Forward()
	if r.Edit != nil {
		original := l.Ref()
		if err := r.Edit(m); err != nil {
			return nil, err
		}
		m = m.Forward() // an edit cannot add a header that sends it elsewhere
		m.Headers[HeaderEdited] = original
	}
	to := cmp.Or(r.To, l.Origin.Queue)
	m.Exchange, m.RoutingKey, m.TTL, m.Delay, m.Transient, m.AllowUnroutable = "", to, 0, 0, false, false
	m.Headers[broker.HeaderOriginalQueue] = to
	if l.Origin != (Origin{}) {
		m.Headers[broker.HeaderOriginalExchange] = l.Origin.Exchange
		m.Headers[broker.HeaderOriginalRoutingKey] = l.Origin.RoutingKey
	}
	if r.threshold > 0 {
		m.Headers[HeaderRequeueCount] = int32(l.Requeues + 1)
	}
	return m, nil
}
