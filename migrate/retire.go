package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/delayplan"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/management"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/unclaimed"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// RetireOptions are the settings of [Retire].
type RetireOptions struct {
	Options

	// Into names the queue that gets the messages and the retries that are still
	// waiting. Its dead-letter queue gets the dead letters. Without it, a queue that
	// has messages is kept, and retries go to [topology.Unclaimed] as they come due.
	Into string

	// Confirm, if set, is shown what there is before anything changes. An error stops Retire.
	Confirm func(Retirement) error
}

// Retirement is what [Retire] finds, and what becomes of it.
type Retirement struct {
	Queue    string    `json:"queue"`
	Bindings []string  `json:"bindings"` // those that are known, which are removed first
	Queues   []Retiree `json:"queues"`   // those that exist, of the queue itself and its dead-letter queue
	Retries  string    `json:"retries"`  // where they go when they are due; empty if the broker has no delay queues

	// StillListed is true if the config has the queue. A service that runs with
	// that config declares it again.
	StillListed bool `json:"stillListed"`
}

// Retiree is one queue of a [Retirement].
type Retiree struct {
	Name     string `json:"name"`
	Messages int    `json:"messages"`       // moved if Into is set, and otherwise left there
	Into     string `json:"into,omitempty"` // where they go
	Deleted  bool   `json:"deleted"`

	holdsDeadLetters bool
	moved            int
}

// Retire unbinds the queue with this name, moves or keeps its messages, waiting
// retries and dead letters, and deletes what is then empty. It refuses a queue that
// has consumers. If the queue was deleted by other means, it still rescues the rest.
//
// The config, which may be empty, tells it the names of dead-letter queues, and
// without a management URL the bindings to remove first.
func Retire(ctx context.Context, b broker.Broker, c topology.Config, queue string, opts RetireOptions) (Retirement, error) {
	s, err := newSession(b, c, opts.Options)
	if err != nil {
		return Retirement{}, err
	}
	r := &retirement{
		session: s, Retirement: Retirement{Queue: queue}, names: migration.Of(queue), exit: delayplan.Exit(queue),
		into: opts.Into, postfix: cmp.Or(c.DeadLetter.Postfix, ".dlq"),
	}
	err = inTurn(ctx, r.check, r.survey)
	if err == nil && opts.Confirm != nil {
		if err := opts.Confirm(r.Retirement); err != nil {
			return r.Retirement, err
		}
	}
	if err == nil {
		err = s.locked(ctx, queue, r.run)
	}
	if err != nil {
		err = fmt.Errorf("retiring queue %q: %w", queue, err)
	}
	return r.Retirement, err
}

// retirement retires one queue.
type retirement struct {
	*session
	Retirement
	names         migration.Names
	exit          *topology.Plan
	into, postfix string
	direct        []topology.BindingSpec
}

func (r *retirement) exitName() string { return r.exit.Queues[0].Name }

func (r *retirement) spec(name string) (topology.QueueSpec, bool) {
	i := slices.IndexFunc(r.plan.Queues, func(q topology.QueueSpec) bool { return q.Name == name })
	if i < 0 {
		return topology.QueueSpec{}, false
	}
	return r.plan.Queues[i], true
}

// deadLettersTo returns a queue, other than the retired one, whose dead letters go to name.
func (r *retirement) deadLettersTo(name string) string {
	for _, q := range r.plan.Queues {
		if q.Role != topology.RoleDelay && q.Name != r.Queue && q.DeadLetter != nil && q.DeadLetter.Queue == name {
			return q.Name
		}
	}
	return ""
}

func (r *retirement) check(ctx context.Context) error {
	switch source := r.deadLettersTo(r.Queue); {
	case ladder.Owns(r.Queue) || ladder.Owns(r.into):
		return fmt.Errorf("%w: the delay queues are shared by all services; name the queue that they serve", ErrRefused)
	case r.into == r.Queue || r.into == r.Queue+r.postfix:
		return fmt.Errorf("%w: %q is retired too, so it cannot take the messages", ErrRefused, r.into)
	case source != "":
		return fmt.Errorf("%w: it keeps the dead letters of %q", ErrRefused, source)
	}
	for _, name := range []string{migration.Owner(r.Queue), r.into} {
		if unfinished, err := r.hasExchange(ctx, migration.Of(name).Unfinished); err != nil {
			return err
		} else if unfinished {
			return fmt.Errorf("%w: finish the migration of %q first", ErrRefused, name)
		}
	}
	if r.into != "" {
		if _, err := r.inspect(ctx, r.into); err != nil {
			return err
		}
	}
	return r.checkUnused(ctx)
}

func (r *retirement) checkUnused(ctx context.Context) error {
	state, err := r.inspect(ctx, r.Queue)
	if _, err := exists(err); err != nil {
		return err
	}
	_, others, err := r.companionLoad(ctx, r.Queue)
	if state.Consumers += others; err != nil || state.Consumers == 0 {
		return err
	}
	who := strings.Join(r.consumers(ctx, r.Queue), ", ")
	return fmt.Errorf("%w: stop its consumers first; it has %s", ErrRefused, cmp.Or(who, fmt.Sprint(state.Consumers)))
}

// survey fills in the Retirement.
func (r *retirement) survey(ctx context.Context) (err error) {
	_, r.StillListed = r.spec(r.Queue)
	if _, r.direct, err = r.bindingsOf(ctx, r.Queue); err != nil {
		return err
	}
	for _, b := range r.direct {
		r.Bindings = append(r.Bindings, management.BindingName(b))
	}
	if hasLadder, err := r.hasExchange(ctx, r.exit.Bindings[0].Exchange); err != nil {
		return err
	} else if hasLadder {
		r.Retries = cmp.Or(r.into, topology.Unclaimed)
	}

	candidates := []Retiree{{Name: r.Queue, Into: r.into}}
	if dlq := r.Queue + r.postfix; r.deadLettersTo(dlq) == "" {
		into, err := r.deadLetterQueueOfInto(ctx)
		if err != nil {
			return err
		}
		candidates = append(candidates, Retiree{Name: dlq, Into: into, holdsDeadLetters: true})
	}
	for _, q := range candidates {
		state, err := r.inspect(ctx, q.Name)
		if found, err := exists(err); err != nil {
			return err
		} else if found {
			q.Messages = state.Messages
			r.Queues = append(r.Queues, q)
		}
	}
	held, _, err := r.companionLoad(ctx, r.Queue)
	if held > 0 {
		r.own().Messages += held
	}
	return err
}

// own returns the entry of the retired queue itself. It adds one if the queue is missing.
func (r *retirement) own() *Retiree {
	if len(r.Queues) == 0 || r.Queues[0].Name != r.Queue {
		r.Queues = slices.Insert(r.Queues, 0, Retiree{Name: r.Queue, Into: r.into})
	}
	return &r.Queues[0]
}

// deadLetterQueueOfInto returns its name, or "" if there is none.
func (r *retirement) deadLetterQueueOfInto(ctx context.Context) (string, error) {
	if r.into == "" {
		return "", nil
	}
	name := r.into + r.postfix
	if q, listed := r.spec(r.into); listed && q.DeadLetter != nil && q.DeadLetter.Queue != "" {
		name = q.DeadLetter.Queue
	}
	if found, err := r.hasQueue(ctx, name); !found {
		return "", err
	}
	return name, nil
}

func (r *retirement) run(ctx context.Context) error {
	err := inTurn(ctx, r.checkUnused, r.removeBindings(r.direct), r.redirectRetries, settle, r.removeCompanions, r.removeExit)
	if err != nil {
		return err
	}
	kept := false
	for i := range r.Queues {
		q := &r.Queues[i]
		// The dead-letter queue stays while a message could still expire into it.
		if !kept || !q.holdsDeadLetters {
			if err := r.remove(ctx, q); err != nil {
				return err
			}
		}
		kept = kept || !q.Deleted
	}
	return inTurn(ctx, r.deleteExchanges(r.names.LoadOther), forEach([]string{r.names.Late}, r.broker.DeleteQueue))
}

// redirectRetries leads the queue's retries, which may wait for weeks yet, to the
// exit of the other queue, or else to topology.Unclaimed.
func (r *retirement) redirectRetries(ctx context.Context) error {
	if r.Retries == "" {
		return nil
	}
	if err := delayplan.Ladder().Declare(ctx, r.broker); err != nil { // with Unclaimed, which the first release lacks
		return err
	}
	if r.into == "" {
		return r.unbind(r.exit.Bindings...)(ctx)
	}
	other := delayplan.Exit(r.into)
	forward := r.exit.Bindings[0]
	forward.Queue = other.Queues[0].Name
	return inTurn(ctx, r.ensure(*other), r.bind(forward), r.unbind(r.exit.Bindings...),
		settle, r.resendUnclaimed)
}

func (r *retirement) resendUnclaimed(ctx context.Context) error {
	return r.locked(ctx, topology.Unclaimed, func(ctx context.Context) error { return unclaimed.Resend(ctx, r.broker) })
}

// exitRetriesAfter is how long the broker waits before it offers a message again
// that an exit could not pass on, with some to spare.
const exitRetriesAfter = 3*time.Minute + 10*time.Second

// removeExit deletes the exit. If the queue was missing or may have been full, the
// exit can hold messages that AMQP does not count, so it first lets them through.
func (r *retirement) removeExit(ctx context.Context) error {
	if found, err := r.hasQueue(ctx, r.exitName()); !found {
		return cmp.Or(err, r.broker.DeleteExchange(ctx, r.names.ExitBlocked))
	}
	blocked, err := r.exitMayBeBlocked(ctx)
	if err != nil {
		return err
	}
	if blocked {
		standIn := topology.QueueSpec{Name: r.Queue, Type: topology.Quorum, Durable: true, Arguments: topology.Arguments{"x-queue-type": string(topology.Quorum)}}
		err := inTurn(ctx, r.ensure(topology.Plan{Exchanges: []topology.ExchangeSpec{fanout(r.names.ExitBlocked)}}), r.ensure(topology.Plan{Queues: []topology.QueueSpec{standIn}}))
		if err != nil {
			return err
		}
		if r.own().Messages > 0 && r.into == "" {
			return nil // it may still be full, and both are kept
		}
		if err := r.awaitExit(ctx); err != nil {
			return err
		}
	}
	return inTurn(ctx, forEach([]string{r.exitName()}, r.broker.DeleteEmptyQueue), r.deleteExchanges(r.names.ExitBlocked))
}

func (r *retirement) exitMayBeBlocked(ctx context.Context) (bool, error) {
	if known, err := r.hasExchange(ctx, r.names.ExitBlocked); known || err != nil {
		return known, err
	}
	state, err := r.inspect(ctx, r.Queue)
	if found, err := exists(err); !found || state.Messages == 0 {
		return !found, err
	}
	arguments, err := topology.QueueSpec{Name: r.Queue, Durable: true}.Differences(ctx, r.broker)
	return slices.ContainsFunc(arguments, func(d topology.Difference) bool { return strings.HasPrefix(d.Argument, "x-max-length") }), err
}

// awaitExit keeps room in the queue until the exit has passed on all that it has.
func (r *retirement) awaitExit(ctx context.Context) error {
	const countsLag = 6 * time.Second // behind the broker, in the management API
	for start := time.Now(); time.Since(start) < exitRetriesAfter; {
		if r.into != "" {
			if err := r.move(ctx, r.own(), r.Queue, (*transfer).drain); err != nil {
				return err
			}
		}
		r.report(Progress{Queue: r.Queue, Step: "waiting up to three minutes for retries that the broker holds back"})
		if !wait.Sleep(ctx, countsLag) {
			return ctx.Err()
		}
		if r.api != nil {
			if empty, err := r.api.WasEmpty(ctx, r.exitName()); empty || err != nil {
				return err
			}
		}
	}
	return nil
}

// remove moves q's messages if they have somewhere to go, and deletes it if it is empty.
func (r *retirement) remove(ctx context.Context, q *Retiree) error {
	if q.Into != "" {
		err := r.move(ctx, q, q.Name, (*transfer).drainAndDelete)
		q.Deleted = err == nil
		return err
	}
	held, _, err := r.companionLoad(ctx, q.Name)
	if err == nil && held == 0 {
		err = inTurn(ctx, pause(quietFor), forEach([]string{q.Name}, r.broker.DeleteEmptyQueue))
		q.Deleted = err == nil
	}
	if q.Deleted || err != nil && !errors.Is(err, topology.ErrInUse) {
		return err
	}
	state, err := r.inspect(ctx, q.Name)
	q.Messages = state.Messages + held
	_, err = exists(err)
	return err
}

// move moves the messages of q that are in the queue from, which is q or a companion of it.
func (r *retirement) move(ctx context.Context, q *Retiree, from string, how func(*transfer, context.Context) error) error {
	t := r.newTransfer(Progress{Queue: q.Name, Step: "moving messages to " + q.Into, Done: q.moved}, from, r.names.LoadOther)
	t.mayBeFed, t.fromCompanion = true, from != q.Name
	if q.holdsDeadLetters {
		t.edit = r.blameOther
	}
	// A run that was stopped may have left the exchange bound to another queue.
	err := inTurn(ctx, r.deleteExchanges(t.through), r.loader(t.through, q.Into))
	if err == nil {
		err = how(t, ctx)
	}
	q.moved, q.Messages = t.progress.Done, t.progress.Done
	return err
}

// blameOther has a dead letter name the other queue as its origin, so that a
// replay sends it there.
func (r *retirement) blameOther(m *broker.Message) {
	rename := func(table map[string]any, key string) {
		if field.Text(table[key]) == r.Queue {
			table[key] = r.into
		}
	}
	rename(m.Headers, broker.HeaderOriginalQueue)
	rename(m.Headers, "x-last-death-queue")
	deaths, _ := m.Headers["x-death"].([]any)
	for _, entry := range deaths {
		if death, ok := entry.(map[string]any); ok {
			rename(death, "queue")
		}
	}
	delete(m.Headers, broker.HeaderDeadLetterQueue) // or the letter would seem to have only passed through
}
