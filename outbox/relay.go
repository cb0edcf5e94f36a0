package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

const (
	// stopGrace is how long a relay that is told to stop has to learn and record
	// what became of the messages under way, which would otherwise be sent again.
	stopGrace = 3 * time.Second

	// quickPoll is the pause between looks at the table while messages keep coming.
	quickPoll = 2 * time.Millisecond

	tidyEvery = time.Minute
)

// Relay sends committed messages to p, which is usually the [*broker.Conn], and
// deletes old rows, until ctx ends. Then it returns nil. It waits out an outage
// of the database or the broker, and returns an error only if the database is
// unfit for it, as with [ErrSchema], or p is closed.
//
// Run one in every instance of the service. One sends at a time, and another
// takes over when that one stops, loses the broker, or is silent for
// [Config.Lease]. A message is sent twice only after such a fault, or if a full
// queue refused it while other queues took it.
//
// Run through [warren.Router.Go], it shows a stall and messages that cannot be
// sent in the router's health, and leaves that ready.
func (o *Outbox) Relay(ctx context.Context, p broker.Publisher) error {
	if _, circular := p.(interface{ isOutbox() }); circular || p == nil {
		return errors.New("outbox: Relay needs a broker to send to")
	}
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
		Outbox: o, broker: p, running: ctx, work: work, woken: make(chan struct{}, 1), probes: probes{},
		lease: lease{o.store, rand.Text(), o.config.Lease},
		log:   o.config.Logger.With("table", o.store.sql("{outbox}")),
	}
	if test, ok := p.(testBroker); ok {
		defer test.WaitAlsoFor(r.unfinishedWork)()
	}
	defer o.relays.add(r)()
	defer o.observe()()

	for {
		if err := r.serve(); err != nil || ctx.Err() != nil {
			return err
		}
		r.skipIdleTime()
	}
}

// isOutbox lets Relay recognise an outbox that is embedded in another type.
func (*Outbox) isOutbox() {}

// relay is one call of Relay.
type relay struct {
	*Outbox
	broker  broker.Publisher
	lease   lease
	log     *slog.Logger
	running context.Context // ends when it is told to stop
	work    context.Context // ends stopGrace later
	woken   chan struct{}   // receives when this process has changed the table
	inRound atomic.Bool

	// These belong to the goroutine that sends.
	probes        probes
	schemaChecked bool
	faultLoggedAt time.Time // zero if the last fault is over
}

// serve sends or stands by until the relay is told to stop or cannot go on. On a
// fake clock it also returns when there is nothing to do.
func (r *relay) serve() error {
	serving, stop := context.WithCancel(r.running)
	var monitor sync.WaitGroup
	defer monitor.Wait()
	defer stop()
	monitor.Go(func() { r.monitor(serving) })

	for {
		err := r.tryToLead()
		pause := r.lease.length / 10
		switch {
		case r.running.Err() != nil, err == nil && clockIsFake():
			return nil
		case unfit(err):
			return err
		case errors.Is(err, broker.ErrClosed):
			return fmt.Errorf("outbox: the broker is %w", broker.ErrClosed)
		case err != nil:
			r.reportFault(err)
			pause *= 2 // long enough for a relay without this fault to take the lease
		}
		if !wait.Sleep(r.running, pause) {
			return nil
		}
	}
}

// reportFault logs an outage when it begins, and now and then while it lasts.
func (r *relay) reportFault(err error) {
	if time.Since(r.faultLoggedAt) > 30*time.Second {
		r.log.Warn("warren: the outbox relay is waiting out a fault", "error", err)
		r.faultLoggedAt = time.Now()
	}
}

// tryToLead sends for as long as it can, if no other relay is doing so.
func (r *relay) tryToLead() error {
	if !r.schemaChecked {
		if err := r.store.check(r.running); err != nil {
			return err
		}
		r.schemaChecked = true
	}
	until, err := r.lease.take(r.work)
	if until.IsZero() {
		return err
	}
	defer r.lease.giveUp(r.work)
	r.log.Debug("warren: this outbox relay is now the one that sends")

	leading, end := context.WithCancelCause(r.work)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer end(nil)
	helpers.Go(func() { end(r.lease.keep(r.work, leading, until)) })
	helpers.Go(func() { r.tidy(leading) })

	shortest := min(quickPoll, r.config.Poll)
	for pause := shortest; r.running.Err() == nil; {
		found, err := r.sendRound(leading)
		if err != nil {
			return errors.Join(err, context.Cause(leading))
		}
		if !r.faultLoggedAt.IsZero() {
			r.log.Info("warren: the outbox relay is working again")
			r.faultLoggedAt = time.Time{}
		}
		switch {
		case found:
			pause = shortest
		case pause == r.config.Poll && clockIsFake():
			return nil
		case r.sleep(pause):
			pause = shortest
		default:
			pause = min(2*pause, r.config.Poll)
		}
	}
	return nil
}

// sleep waits for d, or until the relay is stopped or woken, and reports whether it was woken.
func (r *relay) sleep(d time.Duration) (woken bool) {
	select {
	case <-r.woken:
		wait.Sleep(r.running, min(quickPoll, d)) // the writer has yet to commit
		return true
	case <-time.After(d):
	case <-r.running.Done():
	}
	return false
}

func (r *relay) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// tidy releases stranded rows and deletes old ones, for as long as the relay is leading.
func (r *relay) tidy(leading context.Context) {
	const pause = 10 * time.Millisecond // between batches, for the service's own writes
	for {
		keys, err := r.store.stranded(r.work)
		if err = errors.Join(err, r.store.release(r.work, keys, fairShare)); len(keys) > 0 {
			r.wake()
		}
		more := true
		for start := time.Now(); more && err == nil && time.Since(start) < tidyEvery && wait.Sleep(leading, pause); {
			more, err = r.store.deleteSent(r.work, r.config.KeepSent)
		}
		next := min(tidyEvery, max(r.config.KeepSent, time.Second))
		if err != nil && leading.Err() == nil {
			r.log.Warn("warren: tidying the outbox failed", "error", err)
			next = r.lease.length
		} else if more || len(keys) == batchSize {
			next = pause
		}
		if !wait.Sleep(leading, next) {
			return
		}
	}
}

// relaySet holds the relays of an outbox that run in this process.
type relaySet struct{ relays sync.Map }

func (s *relaySet) add(r *relay) (remove func()) {
	s.relays.Store(r, nil)
	return func() { s.relays.Delete(r) }
}

// wake has the relays look at the table soon, without waiting for their next poll.
func (s *relaySet) wake() {
	for r := range s.relays.Range {
		r.(*relay).wake()
	}
}
