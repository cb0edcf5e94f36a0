package consume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// A delivery cannot stay unacknowledged past the consumer timeout, nor be returned
// more often than the delivery limit, and on an ordered route it cannot go to the
// end of its queue. So it is replaced by a copy in the holding queue, which comes
// before the route's own queue. The route holds all of that queue unacknowledged,
// and the job stays in its place in the backlog: only its receipt changes.

// holding is a subscription's use of the holding queue.
type holding struct {
	source
	queue          topology.QueueSpec
	token          string         // on the copies that this subscription sends
	awaited        map[int64]*job // the jobs whose copies have yet to arrive, by the copy's number
	sent, received int
}

// mayHold reports whether the route's queue can have a holding queue, which would
// outlast a temporary one.
func (c *Config) mayHold() bool { return !c.Queue.AutoDelete && !c.Queue.Exclusive }

// loadHeld takes the messages that earlier subscriptions have left in the holding queue.
func (r *Route) loadHeld(ctx context.Context, s *subscription) error {
	name := r.config.Queue.HoldingQueue().Name
	state, err := r.inspect(ctx, name)
	switch {
	case errors.Is(err, topology.ErrNotFound), errors.Is(err, topology.ErrAccessRefused):
		return nil
	case err == nil && state.Consumers > 0 && !r.deadConsumers:
		return errNotAlone
	case err != nil || state.Messages == 0:
		return err
	}
	if err := r.consumeHeld(ctx, s); err != nil {
		return err
	}
	for received, room := -1, math.MaxUint16; received < state.Messages; {
		if received >= room { // a change of window makes room for as many again
			window := s.holding.Window() - 1
			s.holding.Resize(window)
			room += window
		}
		before := received
		patient, cancel := context.WithTimeout(ctx, replaceTimeout)
		r.await(patient, func() bool { received = s.holding.received; return received > before || s.phase == ended })
		if cancel(); received == before {
			return fmt.Errorf("queue %q delivered %d of its %d messages", name, received, state.Messages)
		}
	}
	return nil
}

func (r *Route) consumeHeld(ctx context.Context, s *subscription) error {
	h := &holding{source: source{sub: s}, queue: r.config.Queue.HoldingQueue(), token: rand.Text(), awaited: map[int64]*job{}}
	started := make(chan struct{})
	defer close(started)
	consumer, err := r.config.Broker.Consume(ctx, h.queue.Name, math.MaxUint16, func(d *broker.Delivery) {
		<-started // which is at once, and lets receiveHeld settle
		r.receiveHeld(h, d)
	})
	if err != nil {
		return err
	}
	r.locked(func() { h.Consumer, s.holding = consumer, h })
	r.watch(&h.source)
	return nil
}

// receiveHeld takes a delivery from the holding queue.
func (r *Route) receiveHeld(h *holding, d *broker.Delivery) {
	copied, fields := r.newJob(&h.source, d)
	seq, _ := field.Int(fields["place"])
	number, _ := field.Int(fields["number"])
	after, _ := field.Int(fields["after"])
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.notify()
	h.received++
	j := h.awaited[number]
	switch {
	case h.sub.phase == ended:
	case fields["token"] != h.token:
		r.remember(copied)
		copied.seq, r.lastSeq = seq, max(r.lastSeq, seq&^(partsPerDelivery-1))
		r.backlog.addUnread(copied)
		r.wakeWorker()
	case h.awaited[after] != nil: // an earlier copy of its key was refused, and this one would overtake that message
		copied.settle(broker.Ack)
	case j == nil || j.stage == finished || j.stage != waiting && j.receipt == nil: // it has run meanwhile
		delete(h.awaited, number)
		copied.settle(broker.Ack)
	default:
		delete(h.awaited, number)
		j.settle(broker.Ack)
		j.receipt, j.crashes, j.earlyAck = copied.receipt, copied.crashes, earlyAck{}
		j.unmovable, j.cleared = false, false
		r.setPart(j, false)
	}
}

// hold replaces the jobs that match by copies in the holding queue, and with them
// all that must come before them.
func (r *Route) hold(ctx context.Context, s *subscription, match func(*job) bool) {
	var jobs []*job
	r.locked(func() { jobs = r.selectToHold(match) })
	if len(jobs) == 0 {
		return
	}
	err := r.openHolding(ctx, s)
	if err == nil {
		err = r.sendToHolding(ctx, s, match)
	}
	if err == nil {
		return
	}
	r.locked(func() {
		for _, j := range jobs {
			j.unmovable = true
		}
	})
	if r.config.mayHold() && s.sending.Err() == nil {
		r.noteError("warren: waiting messages cannot be moved to the holding queue, so waiting uses up their delivery limit", err)
	}
}

func (r *Route) openHolding(ctx context.Context, s *subscription) error {
	switch {
	case s.holding != nil:
		return nil
	case !r.config.mayHold():
		return errors.ErrUnsupported
	}
	plan := topology.Plan{Queues: []topology.QueueSpec{r.config.Queue.HoldingQueue()}}
	// It may exist in the shape that its queue had before a migration, which will do.
	if _, err := plan.Repair(ctx, r.config.Broker, false); err != nil {
		return err
	}
	return r.consumeHeld(ctx, s)
}

func (r *Route) sendToHolding(ctx context.Context, s *subscription, match func(*job) bool) error {
	h := s.holding
	var copies []*broker.Message
	r.locked(func() {
		now := time.Now()
		first := r.firstSuspect(now)
		r.replacing = true
		latest := map[*line]int64{} // the number of the last copy of each key
		for _, j := range r.selectToHold(match) {
			m := r.replacement(j, h.queue.Name, now)
			fields := noteOf(m)
			if fields["token"], fields["place"], m.TTL = h.token, j.seq, 0; j == first {
				fields["crashes"] = int64(j.crashes + j.returns())
			} else if j.crashes > 0 { // it keeps those of the times when it was the first
				fields["crashes"] = int64(j.crashes)
			}
			h.sent++ // a place does not tell copies apart, as a crash can leave two with the same
			fields["number"], fields["after"] = int64(h.sent), latest[j.line]
			if latest[j.line] = int64(h.sent); j.line != nil {
				latest[nil] = int64(h.sent) // an unread delivery may have any key
			}
			copies, h.awaited[int64(h.sent)] = append(copies, m), j
		}
	})
	for _, err := range r.publish(ctx, copies...) {
		if err != nil {
			return err
		}
	}
	next := h.sent - len(copies) + 1 // earlier copies that are still awaited were refused
	arrived := func() bool {
		for next <= h.sent && h.awaited[int64(next)] == nil {
			next++
		}
		return next > h.sent || s.phase == ended
	}
	if !r.await(ctx, arrived) {
		return fmt.Errorf("queue %q does not deliver: %w", h.queue.Name, ctx.Err())
	}
	r.syncSources(ctx)
	return nil
}

// selectToHold returns, in queue order, all the jobs of each key of which one
// matches. It leaves out a key that has an active job, which would be overtaken
// after a crash. Unread deliveries may have any key, so they take all others along.
func (r *Route) selectToHold(match func(*job) bool) (jobs []*job) {
	b := &r.backlog
	movable := func(j *job) bool { return j.message.Headers[broker.HeaderUnreadable] == nil }
	everything := r.busy+r.tally.settling == 0 && slices.ContainsFunc(b.unread, match)
	for _, l := range b.lines {
		if l.active == 0 && (everything || slices.ContainsFunc(l.waiting, match)) {
			jobs = append(jobs, l.waiting...)
		}
	}
	if everything {
		jobs = append(jobs, b.unread...)
	}
	sortInOrder(jobs)
	return slices.DeleteFunc(jobs, func(j *job) bool {
		j.unmovable = j.unmovable || !movable(j)
		return !movable(j) // no handler ever gets it, so it overtakes nothing
	})
}

// recoverHeld moves messages from the holding queue back to the route's own, in
// case the route was ordered before a deploy. An instance of that time may stop
// later, so it looks again, ever more rarely as the broker logs each vain look.
func (r *Route) recoverHeld(ctx context.Context) {
	name := r.config.Queue.HoldingQueue().Name
	for pause := time.Minute; ; pause *= 2 {
		if state, err := r.config.Broker.InspectQueue(ctx, name); err == nil && state.Messages > 0 && state.Consumers == 0 {
			if err := r.emptyHolding(ctx, name); err != nil && ctx.Err() == nil {
				r.noteError("warren: messages that an ordered route left cannot be moved back", fmt.Errorf("queue %q: %w", name, err))
			}
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

func (r *Route) emptyHolding(ctx context.Context, name string) error {
	browser, err := r.config.Broker.Browse(ctx, name)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(r.values, settleGrace)
		defer cancel()
		_ = browser.Close(ctx) // if it fails, a message is moved twice
	}()
	for {
		d, err := browser.Next(ctx)
		if d == nil {
			return err
		}
		j, _ := r.newJob(nil, d)
		if err := r.config.Broker.Publish(ctx, r.replacement(j, r.config.Queue.Name, time.Now())); err != nil {
			return err
		}
		browser.Settle(d.Tag, broker.Ack)
	}
}
