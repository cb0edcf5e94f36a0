package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/reconcile"
	"github.com/warren/warren/topology"
)

var errNotRunning = errors.New("the router is not running")

// Add declares c and starts a route for its queue with the given id, as when each
// tenant has a queue. The route gets the router's middleware and defaults, and is
// repaired and reported like the others. The context bounds only the start.
//
// Add waits until the router is ready, and then until the route is. If it fails,
// no other route is affected.
func (r *Router) Add(ctx context.Context, c topology.Config, queueID string, h Handler, opts ...RouteOption) (err error) {
	rt := r.newRoute(queueID, h, opts)
	select {
	case <-r.ready:
	case <-r.stopped:
		return errNotRunning
	case <-ctx.Done():
		return ctx.Err()
	}
	if rt.plan, err = c.Resolve(); err != nil {
		return err
	}
	if err := r.wire(rt, rt.plan); err != nil {
		return err
	}
	r.mu.Lock()
	err = r.conflict(rt)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	if err := reconcile.WithoutDelaysOf(r.plan, rt.plan).Declare(ctx, r.broker); err != nil {
		return err
	}
	if err := r.checkPaths(ctx, []*route{rt}); err != nil {
		return err
	}
	started, err := r.enlist(rt)
	if err != nil {
		return err
	}
	select {
	case <-started:
		r.replan()
		r.warnIfNoRetries()
		return nil
	case <-ctx.Done():
		rt.stop()
		<-rt.done
		return ctx.Err()
	case <-rt.done:
		return cmp.Or(rt.err, errNotRunning)
	}
}

// enlist starts an added route, unless the router has begun to shut down.
func (r *Router) enlist(rt *route) (started <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running.Err() != nil {
		return nil, errNotRunning
	}
	if err := r.conflict(rt); err != nil {
		return nil, err
	}
	r.routes = append(r.routes, rt)
	return r.start(rt), nil
}

// conflict reports whether another route has rt's id or queue. The caller holds the lock.
func (r *Router) conflict(rt *route) error {
	for _, other := range r.routes {
		if other != rt && (other.id == rt.id || other.engine != nil && other.info.Queue.Name == rt.info.Queue.Name) {
			return fmt.Errorf("queue %q has two handlers, from %s and %s", rt.id, other.site, rt.site)
		}
	}
	return nil
}

// Remove drains a route as shutdown would, and forgets it. It deletes nothing on
// the broker. If ctx ends first, or is that of the route's own handler, Remove
// returns and the drain goes on.
func (r *Router) Remove(ctx context.Context, queueID string) error {
	r.mu.Lock()
	rt, err := r.find(queueID)
	if err == nil && rt.stop == nil {
		err = errNotRunning
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	if rt.stop(); ctx.Value(routeKey{}) == any(&rt.info) {
		return nil
	}
	select {
	case <-rt.done:
		return rt.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// forget drops a route that has stopped while the router goes on.
func (r *Router) forget(rt *route) {
	r.mu.Lock()
	r.routes = slices.DeleteFunc(slices.Clone(r.routes), func(other *route) bool { return other == rt })
	r.mu.Unlock()
	r.replan()
}

// replan has the reconciler keep declared what the present routes need.
func (r *Router) replan() {
	r.replanning <- struct{}{}
	defer func() { <-r.replanning }()
	plans := []*topology.Plan{r.plan}
	for _, rt := range r.presentRoutes() {
		if rt.plan != nil {
			plans = append(plans, rt.plan)
		}
	}
	r.reconciler.SetPlan(reconcile.Merge(plans...))
}
