package warren

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/gauges"
	"github.com/warren/warren/topology"
)

// Run checks the wiring, declares the topology, and consumes until ctx ends.
// A mistake or missing permission fails it at the start. Once it is ready it
// rides out outages, and reports them in the log and [Router.Health].
//
// When ctx ends it takes no new message, lets running handlers finish, settles
// them, and returns nil. After the [DrainTimeout] it cancels their contexts and
// gives their messages back. It returns an error if one keeps running even so, or
// if a message that was acknowledged with [Ack] has nowhere to go back to.
func (r *Router) Run(ctx context.Context) (err error) {
	running, shutDown := context.WithCancel(ctx)
	defer shutDown()
	r.mu.Lock()
	again := r.running != nil
	if !again {
		r.running, r.shutDown = running, shutDown
	}
	r.mu.Unlock()
	if again {
		return errors.New("warren: Run was called twice")
	}
	defer close(r.stopped)

	if r.plan, err = r.config.Resolve(); err != nil {
		return err
	}
	if err := r.wireAll(); err != nil {
		return err
	}
	if err = r.plan.Declare(ctx, r.broker); err == nil {
		err = r.checkPaths(ctx, r.routes)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if len(r.routes) > 0 {
		r.warnIfNoRetries()
	}
	return r.serve()
}

func (r *Router) warnIfNoRetries() {
	if !r.retries.Swap(true) {
		r.Logger().Warn("warren: no route has retry middleware, so a message's first error is final; add r.Use(middleware.Standard()...)")
	}
}

// wireAll wires the routes that were registered before Run, and reports every mistake.
func (r *Router) wireAll() error {
	var errs []error
	if r.memoryLimit < 0 {
		errs = append(errs, errors.New("MemoryLimit is negative"))
	}
	sites := map[string]string{}
	for _, rt := range r.routes {
		if other, taken := sites[rt.id]; taken {
			errs = append(errs, fmt.Errorf("queue %q has two handlers, from %s and %s", rt.id, other, rt.site))
		}
		sites[rt.id] = rt.site
		errs = append(errs, r.wire(rt, r.plan))
	}
	if _, mounted := sites[topology.RequeueID]; r.plan.Requeue != nil && !mounted {
		errs = append(errs, errors.New("the requeue command is configured but not mounted; call deadletter.Mount"))
	}
	return errors.Join(errs...)
}

// serve runs the routes and tasks until the router shuts down.
func (r *Router) serve() error {
	ctx := r.running
	defer gauges.Observe(r.broker, r.readGauges)()
	r.replan()
	var starting []<-chan struct{}
	r.mu.Lock()
	for _, rt := range r.routes {
		starting = append(starting, r.start(rt))
	}
	r.mu.Unlock()
	for _, started := range starting {
		select {
		case <-started:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		close(r.ready)
		r.Logger().Info("warren: ready", "routes", len(starting))
		for _, task := range r.tasks {
			r.goroutines.Go(func() { r.fail(r.runTask(ctx, task)) })
		}
		r.reconciler.Run(ctx, r.Logger())
	}
	// Once the lock has been free with ctx ended, Add starts nothing more.
	r.presentRoutes()
	r.goroutines.Wait()
	return errors.Join(r.failures...)
}

// start runs a route until it is removed or the router shuts down. The channel is
// closed once it has started. The caller holds the lock.
func (r *Router) start(rt *route) <-chan struct{} {
	ctx, stop := context.WithCancel(context.WithValue(r.running, routeKey{}, &rt.info))
	started, hasStarted := make(chan struct{}), false
	rt.stop = stop
	r.goroutines.Go(func() {
		defer close(rt.done)
		defer stop()
		if err := rt.engine.Run(ctx, func() { hasStarted = true; close(started) }); err != nil {
			rt.err = fmt.Errorf("route %q: %w", rt.id, err)
		}
		removed, failedToAdd := ctx.Err() != nil && r.running.Err() == nil, rt.plan != nil && !hasStarted
		if !removed && !failedToAdd {
			r.fail(rt.err)
			return
		}
		if r.forget(rt); removed && rt.err != nil {
			rt.info.Logger.Error("warren: a route that was removed did not stop cleanly", "error", rt.err)
		}
	})
	return started
}

// fail shuts the router down and has Run return err, unless that is nil.
func (r *Router) fail(err error) {
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures = append(r.failures, err)
		r.shutDown()
	}
}

// runTask returns the task's error, unless shutdown brought it about.
func (r *Router) runTask(ctx context.Context, task func(context.Context) error) error {
	err := task(ctx)
	if err == nil || !errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	if text := err.Error(); text != ctx.Err().Error() && text != context.Cause(ctx).Error() {
		r.Logger().Info("warren: shutdown cut a task short", "error", err)
	}
	return nil
}
