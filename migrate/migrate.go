// Package migrate changes and removes queues that are in use, and loses no message.
//
// RabbitMQ cannot change a queue's type or arguments. [Run] does it by moving the
// messages aside, making the queue again and moving them back. [Retire] empties a
// queue that is no longer needed and deletes it. Both keep their state on the
// broker, so whatever stops them, calling them again finishes the job.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/management"
	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// Options are the settings of [Plan], [Run] and [Retire].
type Options struct {
	// ManagementURL is the address of the broker's management API, as in
	// https://user:password@host:15671. Without a user it takes that of the
	// connection. AMQP cannot list a queue's bindings, and deleting the queue
	// removes them, so a migration needs either this or OnlyListedBindings. The
	// memory broker needs neither.
	ManagementURL broker.Secret

	// OnlyListedBindings states that the config lists every binding to the queues
	// that change. Any other is lost.
	OnlyListedBindings bool

	// Wait is how long to wait for routers to finish their handlers, and for a
	// full queue to have room. The default is a minute.
	Wait time.Duration

	// Progress, if set, is called as the work goes on, on the caller's goroutine.
	Progress func(Progress)
}

// Progress is what is being done to a queue.
type Progress struct {
	Queue       string
	Step        string // in words, such as "moving messages aside"
	Done, Total int    // messages, in a step that moves them
}

// Errors that this package wraps.
var (
	// ErrRefused means that the change would not be safe, and was not made.
	ErrRefused = errors.New("refused")
	// ErrBusy means that somebody else is migrating, retiring or browsing the queue.
	ErrBusy = errors.New("somebody else is working on the queue")
	// ErrUnfinished means that a migration stopped halfway. Nothing is lost, but
	// routers may wait until it is run again.
	ErrUnfinished = errors.New("the migration is unfinished, and routers may wait until it is run again")
)

// Run gives existing queues the type and arguments that c has for them, under the
// same names, and returns the changes that it made. It takes the queues named, or
// else all that [Plan] finds, one at a time. It declares the rest of c first.
//
// Publishers that send through an exchange carry on. Warren's routers wait, and
// then resume. If a queue has other consumers, or messages are being sent straight
// to it, Run refuses. A run that is stopped may leave some messages twice.
//
// Give it a broker without publishing middleware, which would change the messages.
func Run(ctx context.Context, b broker.Broker, c topology.Config, opts Options, queues ...string) (made []Change, err error) {
	s, err := newSession(b, c, opts)
	if err != nil {
		return nil, err
	}
	changes, err := s.changes(ctx, queues)
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	for _, change := range changes {
		if err := forEach(change.outdated, b.DeleteEmptyQueue)(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.declareUnchanged(ctx); err != nil {
		return nil, err
	}
	for _, change := range changes {
		if err := s.locked(ctx, change.Queue, s.newJob(&change).run); err != nil {
			return made, fmt.Errorf("migrating queue %q: %w", change.Queue, err)
		}
		made = append(made, change)
	}
	return made, nil
}

// session is what one call of Plan, Run or Retire works with.
type session struct {
	Options
	broker broker.Broker
	plan   *topology.Plan

	api      *management.Client // nil without a ManagementURL
	bindings bindingStore       // nil if only the plan's bindings are known
}

// bindingStore is the management API, or a broker that can list its bindings itself.
type bindingStore interface {
	Bindings(ctx context.Context) ([]topology.BindingSpec, error)
	Unbind(ctx context.Context, b topology.BindingSpec) error
}

func newSession(b broker.Broker, c topology.Config, opts Options) (s *session, err error) {
	s = &session{Options: opts, broker: b}
	s.Wait = cmp.Or(s.Wait, time.Minute)
	if s.plan, err = c.Resolve(); err != nil {
		return nil, err
	}
	if opts.ManagementURL == "" {
		s.bindings, _ = b.(bindingStore)
		return s, nil
	}
	var login broker.Config
	if conn, ok := b.(interface{ Config() broker.Config }); ok {
		login = conn.Config()
	}
	s.api, err = management.New(string(opts.ManagementURL), login)
	s.bindings = s.api
	return s, err
}

func (s *session) report(p Progress) {
	if s.Progress != nil {
		s.Progress(p)
	}
}

// lockPatience is long enough for the broker to notice that the last holder was killed.
const lockPatience = 3 * time.Second

// locked runs f while it holds the lock on queue, which readers of dead letters take too.
func (s *session) locked(ctx context.Context, queue string, f func(context.Context) error) error {
	lock, err := queuelock.Try(ctx, s.broker, queue)
	for start := time.Now(); errors.Is(err, queuelock.ErrHeld); lock, err = queuelock.Try(ctx, s.broker, queue) {
		if time.Since(start) > lockPatience || !wait.Sleep(ctx, 200*time.Millisecond) {
			return ErrBusy
		}
	}
	if err != nil {
		return err
	}
	defer lock.Release(ctx)

	work, stop := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-lock.Lost():
			stop(errLockLost)
		case <-work.Done():
		}
	}()
	err = f(work)
	stop(nil)
	<-watched
	if err != nil && errors.Is(context.Cause(work), errLockLost) {
		return fmt.Errorf("%w: %w", errLockLost, err)
	}
	return err
}

var errLockLost = errors.New("the connection to the broker was lost")

// exists turns the error of an inspection into an answer.
func exists(err error) (bool, error) {
	if errors.Is(err, topology.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (s *session) hasExchange(ctx context.Context, name string) (bool, error) {
	return exists(s.broker.InspectExchange(ctx, name))
}

func (s *session) hasQueue(ctx context.Context, name string) (bool, error) {
	_, err := s.broker.InspectQueue(ctx, name)
	return exists(err)
}

// inspect returns the state of a queue. The broker shows a quorum queue as idle if
// it has not answered within 250 ms, so such an answer is asked for again.
func (s *session) inspect(ctx context.Context, queue string) (state topology.QueueState, err error) {
	for range 5 {
		asked := time.Now()
		state, err = s.broker.InspectQueue(ctx, queue)
		if err != nil || state != (topology.QueueState{}) || time.Since(asked) < 250*time.Millisecond {
			break
		}
	}
	return state, err
}

// step is a piece of work that does no harm if it is done twice.
type step = func(context.Context) error

// inTurn does the steps until one fails.
func inTurn(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func pause(d time.Duration) step {
	return func(ctx context.Context) error {
		wait.Sleep(ctx, d)
		return ctx.Err()
	}
}

// settle lets messages that were routed before a change of bindings reach their queue.
var settle = pause(250 * time.Millisecond)

// ensure declares objects, unless they exist in any shape, and makes their bindings.
func (s *session) ensure(objects topology.Plan) step {
	return func(ctx context.Context) error {
		_, err := objects.Repair(ctx, s.broker, true)
		return err
	}
}

func (s *session) bind(bindings ...topology.BindingSpec) step {
	return forEach(bindings, s.broker.Bind)
}

func (s *session) unbind(bindings ...topology.BindingSpec) step {
	return forEach(bindings, s.broker.Unbind)
}

func (s *session) deleteExchanges(names ...string) step {
	return forEach(names, s.broker.DeleteExchange)
}

func forEach[T any](items []T, f func(context.Context, T) error) step {
	return func(ctx context.Context) error {
		for _, item := range items {
			if err := f(ctx, item); err != nil {
				return err
			}
		}
		return nil
	}
}

func fanout(name string) topology.ExchangeSpec {
	return topology.ExchangeSpec{Name: name, Type: topology.Fanout, Durable: true}
}

// loader declares a fanout exchange that leads to the queues.
func (s *session) loader(name string, queues ...string) step {
	objects := topology.Plan{Exchanges: []topology.ExchangeSpec{fanout(name)}}
	for _, queue := range queues {
		objects.Bindings = append(objects.Bindings, topology.BindingSpec{Exchange: name, Queue: queue})
	}
	return s.ensure(objects)
}
