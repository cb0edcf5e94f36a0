package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/resend"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// An expires policy deletes a queue that nobody has read for some time, with its
// messages. Dead-letter and delay queues have no consumer, so they need reading.
//
// The checks for stalls read those that are empty. Reading one that is not empty
// disturbs its messages, so that is done only where it is needed. AMQP cannot see
// a policy, but a canary shows it: a queue that nobody reads. The other queues are
// renewed shortly after the canary is made, so the canary always expires first,
// and then they are renewed again.
var canary = topology.QueueSpec{
	Name:    "warren.delay.canary.dlq", // which matches the patterns of policies for both kinds of queue
	Durable: true, Type: topology.Quorum, Arguments: topology.Arguments{"x-queue-type": string(topology.Quorum)},
}

// The pauses before each renewal that follows the making of the canary. A quorum
// queue expires up to five seconds late, so the last must come later than that.
// The first is for a policy whose time is that short.
var renewalPauses = []time.Duration{2 * time.Second, 4500 * time.Millisecond}

const (
	canaryPoll = time.Second

	// maxReordered is the most dead letters that a renewal goes through to keep their order.
	maxReordered = 100
)

func (r *Reconciler) outliveExpiry(ctx context.Context) {
	seen, expired := false, false
	for ; ctx.Err() == nil; wait.Sleep(ctx, canaryPoll) {
		if !slices.ContainsFunc(r.unreadQueues(), func(q topology.QueueSpec) bool { return !q.External }) {
			continue
		}
		_, err := r.broker.InspectQueue(ctx, canary.Name) // which is no use of a quorum queue
		if errors.Is(err, topology.ErrNotFound) {
			if seen && !expired {
				expired = true
				r.log.Warn("warren: a policy seems to delete unused queues; dead-letter and delay queues are kept only while a service runs")
			}
			err = r.replaceCanary(ctx, expired)
		}
		if seen = seen || err == nil; err != nil {
			r.log.Debug("warren: cannot watch for a policy that expires queues", "error", err)
		}
		if errors.Is(err, topology.ErrAccessRefused) || errors.Is(err, topology.ErrLimit) {
			wait.Sleep(ctx, refusalPause)
		}
	}
}

func (r *Reconciler) replaceCanary(ctx context.Context, expired bool) error {
	if expired {
		r.renewQueues(ctx, expired)
		wait.Sleep(ctx, 2*canaryPoll) // so that every router of the vhost sees it gone
		r.renewQueues(ctx, expired)
	}
	if err := r.broker.DeclareQueue(ctx, canary); err != nil {
		return err
	}
	for _, pause := range renewalPauses {
		if wait.Sleep(ctx, pause) {
			r.renewQueues(ctx, expired)
		}
	}
	return nil
}

// unreadQueues returns the queues that need renewing. A sweep renews a classic queue.
func (r *Reconciler) unreadQueues() []topology.QueueSpec {
	queues := r.queues(topology.RoleDeadLetter, topology.RoleDelay)
	if last := len(queues) - 1; last >= 0 && queues[last].Role == topology.RoleDelay {
		queues = append(queues, topology.QueueSpec{Name: topology.Unclaimed, Type: topology.Quorum, Role: topology.RoleDelay, External: true})
	}
	return slices.DeleteFunc(queues, func(q topology.QueueSpec) bool { return q.Type != topology.Quorum })
}

// renewQueues reads each unread queue. If expiring is set, it is known that this
// will have to be done again and again.
func (r *Reconciler) renewQueues(ctx context.Context, expiring bool) {
	for _, q := range r.unreadQueues() {
		if err := r.renew(ctx, q, expiring); err != nil && expiring && ctx.Err() == nil {
			r.log.Warn("warren: cannot keep a queue from expiring", "queue", q.Name, "error", err)
		}
	}
}

func (r *Reconciler) renew(ctx context.Context, q topology.QueueSpec, expiring bool) error {
	ctx, cancel := context.WithTimeout(ctx, stallAfter)
	defer cancel()
	state, err := r.broker.InspectQueue(ctx, q.Name)
	switch {
	case err != nil || state.Consumers > 0:
		return err
	case state.Messages == 0:
		return r.broker.CheckQueue(ctx, q)
	case q.Role == topology.RoleDeadLetter:
		release, err := queuelock.TryBriefly(ctx, r.broker, q.Name)
		if errors.Is(err, queuelock.ErrHeld) {
			return nil // whoever has the lock is reading the queue
		} else if err == nil {
			defer release()
		}
	}
	browser, err := r.broker.Browse(ctx, q.Name)
	if err != nil {
		return err
	}
	finish, cancel := wait.Outlast(ctx, settleGrace)
	defer cancel()
	defer func() { _ = browser.Close(finish) }() // if it fails, the broker takes back what is held

	first, err := browser.Next(ctx)
	if first == nil {
		return err
	}
	// A queue puts a returned message behind those that were returned before. So
	// if there may be such, all of them go round, to keep their order.
	taken := []*broker.Delivery{first}
	wasReturned := q.Role == topology.RoleDeadLetter && first.Returns > 0
	for wasReturned && state.Messages <= maxReordered && len(taken) < state.Messages {
		next, _ := browser.Next(ctx) // after a failure there is nothing left to keep in order
		if next == nil {
			break
		}
		taken = append(taken, next)
	}
	// Returns would add up to a policy's delivery limit, which deletes a dead
	// letter. A copy starts again from none.
	replace := wasReturned && (expiring || first.Returns > 1)
	for _, d := range taken {
		how := broker.Requeue
		if replace && err == nil {
			if err = r.broker.Publish(finish, resend.Unchanged(&d.Message, q.Name)); err == nil {
				how = broker.Ack
			}
		}
		browser.Settle(d.Tag, how)
	}
	if err != nil {
		return fmt.Errorf("replacing a dead letter with its copy: %w", err)
	}
	return nil
}
