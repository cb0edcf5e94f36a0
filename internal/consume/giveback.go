package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// replaceTimeout bounds the replacing of messages by copies, which may take making a queue.
const replaceTimeout = 10 * time.Second

// publish sends copies that the route can do without, so it does not wait out an
// alarm. It returns an error for each.
func (r *Route) publish(ctx context.Context, copies ...*broker.Message) []error {
	if r.config.Broker.Status().Blocked != "" {
		return slices.Repeat([]error{broker.ErrBlocked}, len(copies))
	}
	ctx, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	return broker.PublishEach(ctx, r.config.Broker, copies...)
}

// giveBack takes the jobs that match out of the backlog of a route that is not
// ordered. Those for which asItIs is true return to their place in the queue. The
// others are replaced by copies at its end, which costs no return.
func (r *Route) giveBack(ctx context.Context, match, asItIs func(*job) bool) {
	var jobs []*job
	var copies []*broker.Message
	var unread map[*job]bool
	r.locked(func() {
		now := time.Now()
		unread = make(map[*job]bool, len(r.backlog.unread))
		for _, j := range r.backlog.unread {
			unread[j] = true
		}
		for _, j := range r.backlog.remove(match) {
			if j.whole() && !j.retried && asItIs(j) { // only a copy keeps the attempts made in this process
				r.complete(j, broker.Requeue)
			} else {
				jobs, copies = append(jobs, j), append(copies, r.replacement(j, r.config.Queue.Name, now))
			}
		}
		r.tally.settling += len(jobs)
	})
	if len(jobs) == 0 {
		return
	}
	errs := r.publish(ctx, copies...)
	r.locked(func() {
		r.tally.settling -= len(jobs)
		for i, j := range jobs {
			switch j.unmovable = true; {
			case errs[i] == nil || j.lost():
				r.complete(j, broker.Ack)
			case j.whole() && j.due.IsZero() && r.mayReturn(j):
				r.complete(j, broker.Requeue)
			case unread[j]:
				j.stage = waiting
				r.backlog.addUnread(j)
			default:
				r.enqueue(j)
			}
		}
	})
	r.syncSources(ctx)
}

// syncSources waits until the broker has every acknowledgement so far.
func (r *Route) syncSources(ctx context.Context) {
	for _, src := range r.sub.sources() {
		_ = src.Sync(ctx) // a failure ends the subscription
	}
}

// replaceBeforeClosing replaces the messages that closing s would harm: those that
// one more return would make suspects, and the rest of a delivery of which some
// parts are done.
func (r *Route) replaceBeforeClosing(s *subscription) {
	harmed := func(j *job) bool {
		return j.receipt == nil || !r.mayReturn(j) || j.part && j.receipt.begun
	}
	var isOpen bool
	if r.locked(func() { isOpen, r.lastOwed = s.phase == open, 0 }); !isOpen {
		return
	}
	ctx, cancel := context.WithTimeout(r.values, replaceTimeout/2)
	defer cancel()
	if r.config.ordered() {
		r.hold(ctx, s, harmed)
	} else {
		r.giveBack(ctx, harmed, func(*job) bool { return false })
	}
}

// rescue finds a safe place for the messages that are left at shutdown, which their
// handlers acknowledged early and did not finish. It returns an error if one has none.
func (r *Route) rescue() error {
	var jobs []*job
	r.locked(func() { jobs = r.backlog.remove(func(*job) bool { return true }) })
	ctx, cancel := context.WithTimeout(r.values, settleGrace)
	defer cancel()
	var lost []error
	for _, j := range jobs {
		var err error
		for _, m := range r.safePlaces(j, time.Now()) {
			if err = r.config.Broker.Publish(ctx, m); err == nil {
				break
			}
		}
		if err != nil {
			r.config.Log.Error("warren: a message that was acknowledged early is lost", about(j.message, err)...)
			lost = append(lost, fmt.Errorf("message %q was acknowledged early and did not finish, and is lost, as no queue would take it: %w", j.message.ID, err))
		}
		r.locked(func() { r.forget(j) })
	}
	return errors.Join(lost...)
}

// safePlaces returns copies of j for the places where it could go, the best first.
// On an ordered route its own queue comes last, as it would be behind later messages.
func (r *Route) safePlaces(j *job, now time.Time) []*broker.Message {
	queue := &r.config.Queue
	places := []*broker.Message{r.replacement(j, r.config.Origin, now)}
	if queue.Delays {
		later := r.replacement(j, r.config.Origin, now)
		later.TTL, later.Delay = 0, topology.DelayStep
		places = append(places, later)
	}
	if queue.DeadLetter == nil {
		return places
	}
	cause := errors.New("it was acknowledged early and did not finish before shutdown, and could not go back to its place in the queue")
	letter := deadLetterCopy(j.message, queue.DeadLetter, withCause(nil, cause))
	if r.config.ordered() {
		return slices.Insert(places, 0, letter)
	}
	return append(places, letter)
}
