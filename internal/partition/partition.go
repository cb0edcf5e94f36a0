// Package partition lets several instances share an ordered queue.
//
//	queue ─► forwarder ─┬─► partition 0 ─► an instance's handler
//	  (one instance)    └─► partition 1 ─► another's
//
// One instance forwards each message to the partition of its key. The partitions
// are shared out evenly among the instances that are present. The forwarder and each
// partition are ordinary ordered routes, so their locks keep the order even while
// instances disagree about whose partition is whose.
package partition

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/consume"
)

// Route consumes a queue that has partitions.
type Route struct {
	member     *member
	forwarder  *consume.Route
	partitions []*consume.Route
}

// New returns a route for c, which is ordered and whose queue has partitions.
func New(c consume.Config) *Route {
	r := &Route{member: newMember(c)}
	r.forwarder = consume.New(forwarding(c, r.member.permit(forwarderShare)))
	pool := consume.NewPool(c.Queue.Partitions, c.Concurrency)
	for i, queue := range c.Queue.PartitionQueues() {
		p := c
		queue.DeliveryLimit, queue.Delays = c.Queue.DeliveryLimit, c.Queue.Delays // which the route then applies itself
		p.Queue, p.Origin, p.Pool = queue, c.Queue.Name, pool
		p.Log, p.Permits = c.Log.With("partition", i), []consume.Permit{r.member.permit(i)}
		r.partitions = append(r.partitions, consume.New(p))
	}
	return r
}

func (r *Route) all() []*consume.Route { return append(slices.Clip(r.partitions), r.forwarder) }

// Run is like [consume.Route.Run].
func (r *Route) Run(ctx context.Context, started func()) error {
	if err := r.member.join(ctx); err != nil {
		if r.member.leave(ctx); ctx.Err() != nil {
			return nil
		}
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	routes := r.all()
	errs := make([]error, len(routes))
	var running, starting sync.WaitGroup
	running.Go(func() { r.member.run(ctx) })
	for i, route := range routes {
		starting.Add(1)
		hasStarted := sync.OnceFunc(starting.Done)
		running.Go(func() {
			errs[i] = route.Run(ctx, hasStarted)
			stop()
			hasStarted()
		})
	}
	if starting.Wait(); ctx.Err() == nil {
		started()
	}
	running.Wait()
	return errors.Join(errs...)
}

// SetPaused is like [consume.Route.SetPaused]. Other instances take over the partitions of one that is paused.
func (r *Route) SetPaused(paused bool) {
	for _, route := range r.all() {
		route.SetPaused(paused)
	}
	r.member.setPaused(paused)
}

// precedence lists the states by which of them a whole route shows, if any of its parts is in it.
var precedence = []consume.State{
	consume.Reconnecting, consume.Starting, consume.Throttled, consume.Consuming,
	consume.Draining, consume.Standby, consume.Paused, consume.Stopped,
}

// Status sums up the forwarder and the partitions.
func (r *Route) Status() consume.Status {
	sum := consume.Status{State: consume.Stopped}
	for _, route := range r.all() {
		s := route.Status()
		if rank, best := slices.Index(precedence, s.State), slices.Index(precedence, sum.State); rank < best || rank == best && sum.Since.IsZero() {
			sum.State, sum.Since = s.State, s.Since
		}
		sum.Window, sum.InFlight, sum.Stuck, sum.Bytes = sum.Window+s.Window, sum.InFlight+s.InFlight, sum.Stuck+s.Stuck, sum.Bytes+s.Bytes
		sum.Hung, sum.Waiting = sum.Hung+s.Hung, cmp.Or(sum.Waiting, s.Waiting)
		sum.BusySince, sum.DueAt = earliest(sum.BusySince, s.BusySince), earliest(sum.DueAt, s.DueAt)
		if s.LastErrorAt.After(sum.LastErrorAt) {
			sum.LastError, sum.LastErrorAt = s.LastError, s.LastErrorAt
		}
	}
	if sum.State == consume.Standby {
		sum.Waiting = cmp.Or(sum.Waiting, "other instances have all the partitions")
	}
	if p := r.member.problem.Load(); p != nil && sum.State != consume.Stopped && sum.State != consume.Paused {
		sum.State, sum.Since, sum.LastError, sum.LastErrorAt = consume.Reconnecting, p.since, p.text, p.since
	}
	return sum
}

// earliest returns the earlier of two times, where zero is no time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
