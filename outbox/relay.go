package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

const (
	// stopGrace is how long a relay that is told to stop has to learn and record
	// what became of the messages under way, which would otherwise be sent again.
	stopGrace = 3 * time.Second

	tidyEvery = time.Minute
)

// Relay sends committed messages to p, which is usually the [*broker.Conn], and
// deletes old rows, until ctx ends. Then it returns nil. It waits out an outage
// of the database or the broker, and returns an error only if the database is
// unfit for it, as with [ErrSchema], or p is closed.
//
// Run one in every instance of the service. One sends at a time, and another
// takes over when that one stops, loses the broker, or is silent for
// [Config.Lease]. A message is sent twice only after such a fault.
func (o *Outbox) Relay(ctx context.Context, p broker.Publisher) error {
	if _, circular := p.(*Outbox); circular || p == nil {
		return errors.New("outbox: Relay needs a broker to send to")
	}
	defer o.observe()()

	// Each message continues the trace that wrote it, not the one that started the relay.
	work, abort := context.WithCancel(trace.ContextWithSpanContext(context.WithoutCancel(ctx), trace.SpanContext{}))
	var timer sync.WaitGroup
	defer timer.Wait()
	defer abort()
	timer.Go(func() {
		select {
		case <-ctx.Done():
			wait.Sleep(work, stopGrace)
			abort()
		case <-work.Done():
		}
	})
	r := &relay{
		Outbox: o, broker: p, running: ctx, work: work,
		lease: lease{o.store, rand.Text(), o.config.Lease},
		log:   o.config.Logger.With("table", o.store.sql("{outbox}")),
	}
	return r.run()
}

// relay is one call of Relay.
type relay struct {
	*Outbox
	broker  broker.Publisher
	lease   lease
	log     *slog.Logger
	running context.Context // ends when it is told to stop
	work    context.Context // ends stopGrace later

	checked  bool
	reported time.Time // when an outage was last logged; zero if it is over
}

func (r *relay) run() error {
	for {
		err := r.tryToLead()
		pause := r.lease.length / 10
		switch {
		case r.running.Err() != nil:
			return nil
		case unfit(err):
			return err
		case errors.Is(err, broker.ErrClosed):
			return fmt.Errorf("outbox: the broker is %w", broker.ErrClosed)
		case err != nil:
			r.report(err)
			pause *= 2 // long enough for a relay that is better off to take the lease
		}
		wait.Sleep(r.running, pause)
	}
}

// report logs an outage when it begins, and now and then while it lasts.
func (r *relay) report(err error) {
	if time.Since(r.reported) > 30*time.Second {
		r.log.Warn("warren: the outbox relay is waiting out a fault", "error", err)
		r.reported = time.Now()
	}
}

// tryToLead sends for as long as it can, if no other relay is doing so.
func (r *relay) tryToLead() error {
	if !r.checked {
		if err := r.store.check(r.running); err != nil {
			return err
		}
		r.checked = true
	}
	until, err := r.lease.take(r.work)
	if until.IsZero() {
		return err
	}
	defer r.lease.giveUp(r.work)
	r.log.Debug("warren: this outbox relay is now the one that sends")

	term, end := context.WithCancelCause(r.work)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer end(nil)
	helpers.Go(func() { end(r.lease.keep(term, until)) })
	helpers.Go(func() { r.tidy(term) })

	// While messages keep coming, it looks more often than Poll.
	soon := min(2*time.Millisecond, r.config.Poll)
	for pause := soon; r.running.Err() == nil; {
		found, err := r.round(term)
		if err != nil {
			return errors.Join(err, context.Cause(term))
		}
		if !r.reported.IsZero() {
			r.log.Info("warren: the outbox relay is working again")
			r.reported = time.Time{}
		}
		if found {
			pause = soon
		} else if wait.Sleep(r.running, pause) {
			pause = min(2*pause, r.config.Poll)
		}
	}
	return nil
}

// tidy releases stranded rows and deletes old ones, beside the sending.
func (r *relay) tidy(ctx context.Context) {
	const pause = 10 * time.Millisecond // between batches, for the service's own writes
	for {
		keys, err := r.store.stranded(ctx)
		err = errors.Join(err, r.store.release(ctx, keys))
		more := true
		for start := time.Now(); more && err == nil && time.Since(start) < tidyEvery && wait.Sleep(ctx, pause); {
			more, err = r.store.deleteSent(ctx, r.config.KeepSent)
		}
		next := min(tidyEvery, max(r.config.KeepSent, time.Second))
		if err != nil && ctx.Err() == nil {
			r.log.Warn("warren: tidying the outbox failed", "error", err)
			next = r.lease.length
		} else if more || len(keys) == batchSize {
			next = pause
		}
		if !wait.Sleep(ctx, next) {
			return
		}
	}
}
