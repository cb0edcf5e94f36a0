// Package follow is a router's side of a migration: it learns that one has begun,
// holds the queue's route until it is over, and keeps the order of messages
// across its end.
package follow

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// pollEvery is how often a waiting route looks by itself, in case the migration
// was stopped before it could say that it is over.
const pollEvery = 2 * time.Second

// Waiting is the reason that a route gives while its queue is migrated.
const Waiting = `the queue is being migrated; if that has stopped, run "warren topology migrate" again`

// Watcher follows the migrations of one virtual host.
//
// The broker logs every question about an object that does not exist, so the
// watcher does not poll. It subscribes to migration.Notice, and remembers what is
// absent for as long as that subscription lasts.
type Watcher struct {
	broker broker.Broker

	mu    sync.Mutex
	epoch *epoch
}

// epoch is the time between two notices.
type epoch struct {
	notice broker.Consumer // nil while there is no subscription
	ended  chan struct{}
	absent sync.Map // of names
}

// listening reports whether a migration that began would have ended e.
func (e *epoch) listening() bool { return e.notice != nil && e.notice.Err() == nil }

// New returns a watcher, which hears of a migration only while it runs.
func New(b broker.Broker) *Watcher {
	return &Watcher{broker: b, epoch: &epoch{ended: make(chan struct{})}}
}

func (w *Watcher) current() *epoch {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.epoch
}

// Run listens until ctx ends. A user who may not declare and read the notice
// hears nothing, and a migration then refuses, as with any other consumer.
func (w *Watcher) Run(ctx context.Context) {
	for retry := wait.Backoff(50*time.Millisecond, time.Minute); ctx.Err() == nil; {
		notice, err := w.subscribe(ctx)
		if errors.Is(err, topology.ErrAccessRefused) {
			wait.Sleep(ctx, time.Hour)
			continue
		} else if err != nil {
			wait.Sleep(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
		w.mu.Lock()
		close(w.epoch.ended)
		w.epoch = &epoch{notice: notice, ended: make(chan struct{})}
		w.mu.Unlock()
		select {
		case <-notice.Done():
		case <-ctx.Done():
		}
		closing, cancel := wait.Outlast(ctx, time.Second)
		_ = notice.Close(closing) // it holds nothing, and goes with its connection at the latest
		cancel()
	}
}

func (w *Watcher) subscribe(ctx context.Context) (broker.Consumer, error) {
	err := w.broker.DeclareQueue(ctx, topology.QueueSpec{
		Name: migration.Notice, Type: topology.Classic, Durable: true, AutoDelete: true,
		Arguments: topology.Arguments{
			"x-queue-type": string(topology.Classic),
			"x-expires":    time.Minute.Milliseconds(), // in case no consumer follows
		},
	})
	if err != nil {
		return nil, err
	}
	return w.broker.Consume(ctx, migration.Notice, 1, func(*broker.Delivery) {})
}

// exists reports whether one of a migration's objects does. What the user may not
// ask about counts as absent.
func (e *epoch) exists(ctx context.Context, name string, inspect func(context.Context, string) error) (bool, error) {
	if _, known := e.absent.Load(name); known && e.listening() {
		return false, nil
	}
	err := inspect(ctx, name)
	if errors.Is(err, topology.ErrNotFound) || errors.Is(err, topology.ErrAccessRefused) {
		e.absent.Store(name, true)
		return false, nil
	}
	return err == nil, err
}

// has is exists for an object of one queue's migration.
func (w *Watcher) has(ctx context.Context, e *epoch, name string, inspect func(context.Context, string) error) (bool, error) {
	if some, err := e.exists(ctx, migration.Any, w.broker.InspectExchange); !some {
		return false, err
	}
	return e.exists(ctx, name, inspect)
}

func (w *Watcher) paused(ctx context.Context, e *epoch, queue string) (bool, error) {
	return w.has(ctx, e, migration.Of(queue).Pause, w.broker.InspectExchange)
}

// Without returns p less the queues that are being migrated, which nobody else
// may declare or bind.
func (w *Watcher) Without(ctx context.Context, p *topology.Plan) *topology.Plan {
	e := w.current()
	if !e.listening() {
		return p // Repair looks for itself if it finds a queue missing
	}
	var migrating []string
	for _, q := range p.Queues {
		if q.Role == topology.RoleDelay {
			continue
		}
		if unfinished, _ := w.has(ctx, e, migration.Of(q.Name).Unfinished, w.broker.InspectExchange); unfinished {
			migrating = append(migrating, q.Name)
		}
	}
	return p.Without(migrating...)
}

// Await returns once queue may be consumed, and calls waiting if that is not at
// once. Revoked is closed when a migration needs the consumer to stop. The caller
// must call release.
func (w *Watcher) Await(ctx context.Context, queue string, waiting func(reason string)) (revoked <-chan struct{}, release func(), err error) {
	e := w.current()
	for ; ; e = w.current() {
		paused, err := w.paused(ctx, e, queue)
		if err != nil {
			return nil, nil, err
		} else if !paused {
			break
		}
		waiting(Waiting)
		select {
		case <-e.ended:
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	mustStop := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if w.awaitPause(watching, e, queue) {
			close(mustStop)
		}
	})
	return mustStop, func() { stop(); watcher.Wait() }, nil
}

// awaitPause reports whether queue was paused, after e and before ctx ended.
func (w *Watcher) awaitPause(ctx context.Context, e *epoch, queue string) bool {
	for {
		select {
		case <-e.ended:
		case <-ctx.Done():
			return false
		}
		e = w.current()
		// If the question fails, the migration refuses because of this consumer.
		if paused, _ := w.paused(ctx, e, queue); paused {
			return true
		}
	}
}
