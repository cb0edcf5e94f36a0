package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/request"
	"github.com/warren/warren/internal/wrap"
	"github.com/warren/warren/topology"
)

// RetryPolicy says how often, and after how long, a failed message is tried
// again. The zero value makes attempts at 0, 1, 3, 7 and 15 seconds.
type RetryPolicy struct {
	MaxAttempts int           `env:"MAX_ATTEMPTS"` // counts the first; default 5
	Initial     time.Duration `env:"INITIAL"`      // the first wait; default 1 s
	Max         time.Duration `env:"MAX"`          // the longest; default 10 s, or Initial if that is more
	Multiplier  float64       `env:"MULTIPLIER"`   // default 2

	// Jitter, from 0 to 1, varies each wait by up to that share either way.
	Jitter float64 `env:"JITTER"`

	// If picks the errors to retry; the others are final. The default is all.
	If func(error) bool

	// InPlace waits in the handler's goroutine and not in the broker. That holds
	// up the messages behind; warren.OrderBy keeps order without it. A shutdown or crash starts
	// the count afresh, and the waits must stay within the consumer timeout.
	InPlace bool `env:"IN_PLACE"`
}

func (p RetryPolicy) check() error {
	var errs []error
	for _, rule := range []struct {
		ok      bool
		problem string
	}{
		{p.MaxAttempts >= 0, "MaxAttempts is negative"},
		{p.Initial >= 0 && p.Max >= 0, "Initial or Max is negative"},
		{max(p.Initial, p.Max) <= topology.MaxDelay, "Initial or Max is over topology.MaxDelay"},
		{p.Multiplier == 0 || p.Multiplier >= 1, "Multiplier is below 1"},
		{p.Jitter >= 0 && p.Jitter <= 1, "Jitter is not between 0 and 1"},
	} {
		if !rule.ok {
			errs = append(errs, fmt.Errorf("retry policy: %s", rule.problem))
		}
	}
	return errors.Join(errs...)
}

// wait returns the pause after the given attempt.
func (p RetryPolicy) wait(attempt int) time.Duration {
	initial := cmp.Or(p.Initial, time.Second)
	most := cmp.Or(p.Max, max(10*time.Second, initial))
	b := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(initial, most)), backoff.WithMaxInterval(most),
		backoff.WithMultiplier(cmp.Or(p.Multiplier, 2)), backoff.WithRandomizationFactor(p.Jitter),
		backoff.WithMaxElapsedTime(0))
	var d time.Duration
	for range min(attempt, 10_000) { // the count comes from a header
		d = b.NextBackOff()
	}
	return min(d, most)
}

// Retry turns an ordinary error into [warren.RetryAfter] until the attempts are
// used up, and then into [warren.Permanent]. A handler's own RetryAfter keeps its
// delay and counts against the same attempts. Other outcomes pass through, and so
// does what a Retry further in has decided.
func Retry(p RetryPolicy) warren.Middleware {
	return func(next warren.Handler) warren.Handler { return &retrier{p, next} }
}

type retrier struct {
	RetryPolicy
	next warren.Handler
}

func (r *retrier) CheckRoute(route warren.RouteInfo) error {
	route.NoteRetries()
	return errors.Join(r.check(), wrap.Check(r.next, route))
}

func (r *retrier) Handle(ctx context.Context, m *warren.Message) error {
	attempt := max(m.Attempt, 1)
	if r.InPlace && !ordered(ctx) {
		return r.inPlace(ctx, m, attempt)
	}
	err := r.judge(ctx, r.next.Handle(ctx, m), attempt)
	if warren.OutcomeOf(err).Action == warren.ActionRetry {
		return grantedError{err}
	}
	return err
}

// ordered reports whether the route has OrderBy. Its retries wait in place anyway,
// and hold no worker meanwhile.
func ordered(ctx context.Context) bool {
	route, _ := warren.RouteFrom(ctx)
	return route.Ordered
}

// grantedError is a retry that a policy has allowed, which those around it leave alone.
type grantedError struct{ error }

func (e grantedError) Unwrap() error { return e.error }

func granted(err error) bool {
	_, ok := errors.AsType[grantedError](err)
	return ok
}

// judge gives the error of an attempt its outcome.
func (r *retrier) judge(ctx context.Context, err error, attempt int) error {
	if err == nil || cutShort(ctx) {
		return err
	}
	o := warren.OutcomeOf(err)
	asked := o.Action == warren.ActionRetry
	switch {
	case !asked && (o.Action != warren.ActionDeadLetter || o.Permanent), asked && granted(err):
		return err
	case attempt >= cmp.Or(r.MaxAttempts, 5), !asked && r.If != nil && !r.If(err):
		return warren.Permanent(err)
	case !asked:
		o.Delay = r.wait(attempt)
		err = warren.RetryAfter(err, o.Delay)
	}
	if request.From(ctx).Misses(o.Delay) { // the message is a call, and its caller will not wait that long
		return warren.Permanent(err)
	}
	return err
}

func (r *retrier) inPlace(ctx context.Context, m *warren.Message, attempt int) error {
	arrived := clone(m)
	for {
		err := r.judge(ctx, r.next.Handle(ctx, m), attempt)
		o := warren.OutcomeOf(err)
		if o.Action == warren.ActionDeadLetter {
			return warren.WithHeaders(err, map[string]any{broker.HeaderFailedAttempts: int64(attempt)})
		} else if o.Action != warren.ActionRetry || granted(err) {
			return err
		}
		select {
		case <-time.After(o.Delay):
		case <-warren.Stopping(ctx):
			return warren.Requeue(err)
		case <-ctx.Done():
			return warren.Permanent(err) // after a shutdown, the router gives it back all the same
		}
		attempt++
		*m = clone(&arrived)
		m.Attempt = attempt
	}
}

func clone(m *warren.Message) warren.Message {
	out := *m
	out.Headers, out.Body = field.Clone(m.Headers).(map[string]any), field.Clone(m.Body).([]byte)
	return out
}
