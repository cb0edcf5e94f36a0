package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/delayplan"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// phase is how far a migration has come. It is read from the broker: each phase
// begins with making one object, and all its steps can be done again.
type phase int

const (
	// The queue's bindings move to the switch, which still leads to the queue.
	rebinding phase = iota
	// LoadBacklog exists. The switch leads to Arrivals, and the messages of the old
	// queue move to Backlog. It ends with deleting the old queue.
	emptying
	// LoadQueue exists. The new queue gets Backlog and then Arrivals.
	refilling
	// LoadLate exists. The switch leads to the new queue, which gets its bindings back.
	switching
)

// job migrates one queue.
type job struct {
	*session
	migration.Names
	change *Change
	queue  string

	// routersResumed is set once routers have been let in to make room in a full queue.
	routersResumed bool
}

func (s *session) newJob(change *Change) *job {
	return &job{session: s, Names: migration.Of(change.Queue), change: change, queue: change.Queue}
}

func (j *job) run(ctx context.Context) error {
	at, err := j.readPhase(ctx)
	if err != nil {
		return err
	}
	if at == rebinding {
		if len(j.change.Differences) == 0 { // an earlier run had nearly finished, or the change was taken back
			return j.tidy(ctx)
		}
		if err := inTurn(ctx, j.pauseRouters, j.rebind); err != nil {
			return j.abandon(ctx, err)
		}
	} else if err := j.pauseRouters(ctx); err != nil {
		return fmt.Errorf("%w; %w", err, ErrUnfinished)
	}
	var refusal error
	if at <= emptying {
		// The old queue stays if that is refused, and gets what has arrived meanwhile.
		if err = j.empty(ctx); errors.Is(err, ErrRefused) {
			refusal, err = err, nil
		}
	}
	if err == nil && at <= refilling {
		err = j.refill(ctx)
	}
	if err == nil {
		err = j.switchBack(ctx, at)
	}
	if err == nil {
		err = j.tidy(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUnfinished)
	} else if refusal != nil {
		return refusal
	}
	if left, err := j.change.spec.Differences(ctx, j.broker); err != nil || len(left) == 0 {
		return err
	}
	return errors.New("it is whole and in use, but still differs: the topology has changed since the migration began, " +
		"or another program has declared the queue; migrate it again")
}

func (j *job) readPhase(ctx context.Context) (phase, error) {
	for _, begun := range []struct {
		phase  phase
		loader string
	}{{switching, j.LoadLate}, {refilling, j.LoadQueue}, {emptying, j.LoadBacklog}} {
		if found, err := j.hasExchange(ctx, begun.loader); found || err != nil {
			return begun.phase, err
		}
	}
	return rebinding, nil
}

// abandon undoes a migration that has moved nothing, so that routers go on.
func (j *job) abandon(ctx context.Context, cause error) error {
	if errors.Is(context.Cause(ctx), errLockLost) { // somebody else may be at work by now
		return fmt.Errorf("%w; %w", cause, ErrUnfinished)
	}
	ctx, cancel := wait.Outlast(ctx, 10*time.Second)
	defer cancel()
	if err := j.tidy(ctx); err != nil {
		return fmt.Errorf("%w; %w", cause, ErrUnfinished)
	}
	return cause
}

func (j *job) announce(what string) { j.report(Progress{Queue: j.queue, Step: what}) }

// notifyRouters has every router read the state of its queues again.
func (j *job) notifyRouters(ctx context.Context) error {
	return j.broker.DeleteQueue(ctx, migration.Notice)
}

// pauseRouters returns once the queue has no consumer.
func (j *job) pauseRouters(ctx context.Context) error {
	j.announce("waiting for routers")
	anyMigration := fanout(migration.Any)
	anyMigration.AutoDelete = true
	err := inTurn(ctx,
		j.ensure(topology.Plan{Exchanges: []topology.ExchangeSpec{fanout(j.Unfinished)}}),
		j.ensure(topology.Plan{
			Exchanges: []topology.ExchangeSpec{anyMigration, fanout(j.Pause)},
			Bindings:  []topology.BindingSpec{j.registration()},
		}),
		j.notifyRouters)
	if err != nil {
		return err
	}
	// A router that was notified subscribes to the notice again at once.
	const routersAnswerWithin = 5 * time.Second
	routersListen := false
	for start := time.Now(); wait.Sleep(ctx, 50*time.Millisecond); {
		state, err := j.inspect(ctx, j.queue)
		if _, err := exists(err); err != nil || state.Consumers == 0 {
			return err
		}
		waited := time.Since(start)
		if !routersListen && waited > routersAnswerWithin {
			if routersListen, err = j.hasQueue(ctx, migration.Notice); err != nil {
				return err
			}
		}
		if waited > j.Wait || !routersListen && waited > routersAnswerWithin {
			who := cmp.Or(strings.Join(j.consumers(ctx, j.queue), ", "), "to be named, they need the management API and its statistics")
			return fmt.Errorf("%w: %d of its consumers did not stop (%s); stop those that are not routers of this release of Warren, "+
				"or allow longer for handlers to finish (--wait)", ErrRefused, state.Consumers, who)
		}
	}
	return ctx.Err()
}

// registration keeps the exchange migration.Any in being.
func (j *job) registration() topology.BindingSpec {
	return topology.BindingSpec{Exchange: migration.Any, ToExchange: j.Unfinished}
}

func (j *job) switchToQueue() topology.BindingSpec {
	return topology.BindingSpec{Exchange: j.Switch, Queue: j.queue}
}

// holder returns a queue for messages to wait in. It is as safe as the new queue,
// and dead-letters a message that expires in the same way.
func (j *job) holder(name string) topology.QueueSpec {
	spec := j.change.spec
	args := topology.Arguments{"x-queue-type": string(spec.Type), "x-overflow": "reject-publish"}
	for _, key := range []string{"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy"} {
		if value, set := spec.Arguments[key]; set {
			args[key] = value
		}
	}
	if spec.Type == topology.Quorum {
		args["x-delivery-limit"] = int64(1_000_000_000)
	}
	return topology.QueueSpec{Name: name, Type: spec.Type, Durable: true, Arguments: args}
}

// rebind puts the switch between the queue and its exchanges. A message that has
// two ways to one queue arrives once, so publishers notice nothing.
func (j *job) rebind(ctx context.Context) error {
	j.announce("taking over the bindings")
	theSwitch := fanout(j.Switch)
	theSwitch.Arguments = topology.Arguments{"alternate-exchange": j.Detour}
	return inTurn(ctx,
		j.checkSameBroker,
		forEach([]string{j.Late}, j.broker.DeleteQueue), // of an earlier migration; the queue has its messages too
		j.ensure(topology.Plan{
			Exchanges: []topology.ExchangeSpec{fanout(j.Detour), theSwitch},
			Queues:    []topology.QueueSpec{j.holder(j.Arrivals), j.holder(j.Backlog)},
			Bindings:  []topology.BindingSpec{{Exchange: j.Detour, Queue: j.Arrivals}, j.switchToQueue()},
		}),
		j.takeOverBindings)
}

// checkSameBroker makes sure that the bindings which are listed are this broker's.
func (j *job) checkSameBroker(ctx context.Context) error {
	if j.bindings == nil {
		return nil
	}
	listed, err := j.bindings.Bindings(ctx)
	if err == nil && !slices.ContainsFunc(listed, j.registration().Same) {
		return fmt.Errorf("%w: the management API is that of another broker", ErrRefused)
	}
	return err
}

func (j *job) takeOverBindings(ctx context.Context) error {
	wanted, direct, err := j.bindingsOf(ctx, j.queue)
	if err != nil {
		return err
	}
	for i := range wanted {
		wanted[i].Queue, wanted[i].ToExchange = "", j.Switch
	}
	return inTurn(ctx, j.bind(wanted...), j.removeBindings(direct))
}

// removeBindings removes bindings to a queue that bindingsOf has found.
func (s *session) removeBindings(bindings []topology.BindingSpec) step {
	return forEach(bindings, func(ctx context.Context, b topology.BindingSpec) error {
		if s.bindings != nil && len(b.Arguments) > 0 {
			return s.bindings.Unbind(ctx, b)
		}
		return s.broker.Unbind(ctx, b)
	})
}

// empty moves the old queue's messages to the backlog, and deletes it.
func (j *job) empty(ctx context.Context) error {
	err := inTurn(ctx, j.loader(j.LoadBacklog, j.Backlog), j.unbind(j.switchToQueue()), j.divertRetries)
	if err != nil {
		return err
	}
	if found, err := j.hasQueue(ctx, j.queue); !found {
		return err
	}
	backlog, err := j.inspect(ctx, j.Backlog)
	if err == nil && backlog.Messages == 0 { // it is not too late to refuse
		if err = j.awaitQuiet(ctx, j.queue); errors.Is(err, errStillFed) {
			err = fmt.Errorf("%w: %w", ErrRefused, err)
		}
	}
	if err != nil {
		return err
	}
	aside := j.transfer("moving messages aside", j.queue, j.LoadBacklog)
	aside.canReject, aside.mayBeFed = j.oldQueueDeadLetters(), true
	// Somebody may have bound the queue while it was being emptied.
	return inTurn(ctx, aside.drain, j.takeOverBindings, aside.drainAndDelete)
}

func (j *job) oldQueueDeadLetters() bool {
	for _, d := range j.change.Differences {
		if d.Argument == "x-dead-letter-exchange" {
			return d.Have != "none"
		}
	}
	return j.change.spec.DeadLetter != nil
}

// retryBindings returns the bindings that bring due retries to the queue's exit,
// and one that brings them to Arrivals instead. There are none if it has no exit.
func (j *job) retryBindings(ctx context.Context) (toExit, toArrivals []topology.BindingSpec, err error) {
	exit := delayplan.Exit(j.queue)
	if found, err := j.hasQueue(ctx, exit.Queues[0].Name); !found {
		return nil, nil, err
	}
	due := exit.Bindings[0]
	due.Queue = j.Arrivals
	return exit.Bindings[:1], []topology.BindingSpec{due}, nil
}

// divertRetries keeps retries from reaching the old queue as it is deleted.
func (j *job) divertRetries(ctx context.Context) error {
	toExit, toArrivals, err := j.retryBindings(ctx)
	if err != nil {
		return err
	}
	return inTurn(ctx, j.bind(toArrivals...), j.unbind(toExit...))
}

func (j *job) restoreRetries(ctx context.Context) error {
	toExit, toArrivals, err := j.retryBindings(ctx)
	if err != nil {
		return err
	}
	return inTurn(ctx, j.bind(toExit...), j.unbind(toArrivals...))
}

// refill makes the new queue, and gives it the backlog.
func (j *job) refill(ctx context.Context) error {
	j.announce("making the new queue")
	return inTurn(ctx,
		j.loader(j.LoadQueue), // first, so that no later run takes the new queue for the old
		j.ensureQueue,
		j.loader(j.LoadQueue, j.queue),
		j.load("moving messages back", j.Backlog).drainAndDelete)
}

// ensureQueue declares the new queue, unless there is one in any shape.
func (j *job) ensureQueue(ctx context.Context) error {
	if found, err := j.hasQueue(ctx, j.queue); found || err != nil {
		return err
	}
	return j.broker.DeclareQueue(ctx, j.change.spec)
}

// switchBack gives the new queue what has arrived meanwhile, and then leads
// publishers to it. Messages move all the while, so that few are overtaken.
func (j *job) switchBack(ctx context.Context, at phase) error {
	if found, err := j.hasExchange(ctx, j.Switch); !found {
		return err // an earlier run has come further
	}
	t := j.load("catching up", j.Arrivals)
	late := topology.QueueSpec{Name: j.Late, Type: topology.Classic, Durable: true, Arguments: topology.Arguments{
		"x-queue-type": string(topology.Classic), "x-expires": (7 * 24 * time.Hour).Milliseconds(),
	}}
	beginLate := func(ctx context.Context) error {
		t.through, t.late, t.progress.Step = j.LoadLate, true, "switching to the new queue"
		t.report(t.progress)
		return inTurn(ctx,
			j.ensure(topology.Plan{Queues: []topology.QueueSpec{late}, Bindings: []topology.BindingSpec{{Exchange: migration.Any, Queue: j.Late}}}),
			j.loader(j.LoadLate, j.queue, j.Late))
	}
	steps := []step{beginLate, t.catchUp, t.during(j.bind(j.switchToQueue()), j.restoreRetries, settle)}
	if at < switching {
		steps = slices.Insert(steps, 0, t.catchUp)
	}
	return inTurn(ctx, t.subscribed(steps...), t.drain)
}

// tidy gives the queue its bindings back, and removes what the migration has
// made. The switch leads to the queue by then, if there is one.
func (j *job) tidy(ctx context.Context) error {
	j.announce("tidying up")
	return inTurn(ctx,
		j.restoreBindings,
		j.removeHolder(j.Backlog),
		j.removeHolder(j.Arrivals),
		j.deleteExchanges(j.Detour, j.LoadBacklog, j.LoadQueue, j.LoadLate), // in the order of the phases
		j.countLate,
		j.deleteExchanges(j.Pause, j.Unfinished),
		j.notifyRouters)
}

func (j *job) restoreBindings(ctx context.Context) error {
	if found, err := j.hasExchange(ctx, j.Switch); !found {
		return err
	}
	wanted, _, err := j.bindingsOf(ctx, j.queue)
	if err != nil {
		return err
	}
	return inTurn(ctx, j.ensureQueue, j.bind(wanted...), settle, j.deleteExchanges(j.Switch))
}

// removeHolder deletes a holder, and first moves any message that was slow to reach it.
func (j *job) removeHolder(name string) step {
	return func(ctx context.Context) error {
		err := j.broker.DeleteEmptyQueue(ctx, name)
		if errors.Is(err, topology.ErrInUse) {
			return j.load("tidying up", name).drainAndDelete(ctx)
		}
		return err
	}
}

// countLate leaves the late messages to the routers, unless there are none or the
// routers have gone ahead.
func (j *job) countLate(ctx context.Context) error {
	late, err := j.inspect(ctx, j.Late)
	if found, err := exists(err); !found {
		return err
	}
	if j.change.Late = late.Messages; late.Messages > 0 && !j.routersResumed {
		return nil
	}
	return j.broker.DeleteQueue(ctx, j.Late)
}

func (j *job) transfer(what, from, through string) *transfer {
	t := j.newTransfer(Progress{Queue: j.queue, Step: what}, from, through)
	t.rejected = &j.change.Rejected
	return t
}

// load returns a transfer from a holder to the new queue.
func (j *job) load(what, from string) *transfer {
	spec, t := j.change.spec, j.transfer(what, from, j.LoadQueue)
	t.canReject, t.whenFull = spec.DeadLetter != nil, j.resumeRouters
	// Such a queue may refuse a message and take a smaller one that follows.
	t.oneByOne = j.routersResumed || spec.Type == topology.Classic && spec.Arguments["x-max-length-bytes"] != nil
	return t
}

// resumeRouters lets routers make room in a queue that is full.
func (j *job) resumeRouters(ctx context.Context) error {
	if j.routersResumed {
		return nil
	}
	j.routersResumed = true
	return inTurn(ctx, j.deleteExchanges(j.Pause), j.notifyRouters)
}
