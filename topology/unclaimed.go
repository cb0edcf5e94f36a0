package topology

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// Unclaimed is the queue that keeps a retry or delayed message which comes due
// when its queue has no delay exit, as after the queue was deleted. It can be read
// like a dead-letter queue.
const Unclaimed = delayPrefix + "unclaimed"

// createWithUnclaimed is create, and adds the queue Unclaimed to a ladder that p
// declares. That queue is not in the plan, and a failure to make it is no error,
// because a service must start where an administrator has declared the ladder
// without it. The messages then wait in the stranded queue, unseen.
func (p *Plan) createWithUnclaimed(ctx context.Context, d Declarer, findings []Finding) {
	if !slices.ContainsFunc(p.Queues, func(q QueueSpec) bool { return q.Name == stranded && !q.External }) {
		p.create(ctx, d, findings)
		return
	}
	_, err := d.InspectQueue(ctx, Unclaimed)
	missing := errors.Is(err, ErrNotFound)
	var making sync.WaitGroup // so that the waits for new queues to be saved overlap
	if missing {
		args := queueArguments(Queue{}, Quorum, nil)
		args["x-overflow"] = "reject-publish"
		making.Go(func() {
			err = d.DeclareQueue(ctx, QueueSpec{Name: Unclaimed, Type: Quorum, Durable: true, Arguments: args, Role: RoleDelay})
		})
	}
	p.create(ctx, d, findings)
	making.Wait()
	switch {
	case err != nil:
	case missing && problems(ctx, findings) != nil:
		_ = d.DeleteEmptyQueue(ctx, Unclaimed) // it may have taken the room of a queue that is needed
	default:
		_ = d.Bind(ctx, BindingSpec{Exchange: overdue, Queue: Unclaimed, RoutingKey: "#", Role: RoleDelay})
	}
}
