// Package consume runs the messages of one queue through a handler.
//
//	broker ─► subscription ─► backlog ─► scheduler ─► worker ─► Config.Handle
//	               ▲                                     │ outcome
//	           supervisor                                ▼
//	broker ◄──────────────────────────────────────── settler
//
// The supervisor opens and closes subscriptions, and gives back what cannot be
// run in time. The scheduler picks from the backlog what runs next. The settler
// turns an outcome into an acknowledgement, a copy or another wait in the backlog.
// One mutex guards a route, and is never held during a wait or a user's code.
package consume

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// The causes of a handler's context ending early. Package warren documents them.
var (
	ErrDrainTimeout = errors.New("the drain timeout has passed")
	ErrDeliveryLost = errors.New("the broker has taken the delivery back")
)

// Config describes a route. The caller has checked it.
type Config struct {
	Broker broker.Broker
	Log    *slog.Logger
	Shared *Shared
	Queue  topology.QueueSpec

	// Origin is the queue that handlers and dead letters name, if that is not
	// Queue itself but one from which messages were moved to it.
	Origin string

	Concurrency  int
	Prefetch     int // 0 lets the window tune itself
	DrainTimeout time.Duration
	Paused       bool

	// Pool is set if this route shares its concurrency with others.
	Pool *Pool

	// Permits are asked in turn before each subscription.
	Permits []Permit

	// Precondition, if set, is called after them. Its error keeps the route from subscribing.
	Precondition func(context.Context) error

	// Handle runs one message. On a route with a Batch it ends in [JoinBatch].
	Handle func(context.Context, *broker.Message) error
	Batch  Batch
	Key    func(*broker.Message) string                     // set on an ordered route
	Unpack func(*broker.Message) ([]*broker.Message, error) // optional

	Errors Errors
}

// Batch describes the batches of a route. Its Size is 0 if the route has none.
type Batch struct {
	Size int
	Wait time.Duration

	// Handle returns an error for the whole batch, or the errors of some messages by index.
	Handle func(context.Context, []*broker.Message) (some map[int]error, all error)
}

// Errors translates between the engine and the errors that handlers use.
type Errors interface {
	Outcome(err error) Outcome
	Requeue(err error) error
	Panic(value any, stack []byte) error
}

// Action is what becomes of a message. Package warren documents the actions.
type Action int

// The actions.
const (
	Ack Action = iota
	Throttle
	Requeue
	Retry
	DeadLetter
	Reject
	Discard
)

// Outcome is what a handler's error asks for.
type Outcome struct {
	Action  Action
	Delay   time.Duration  // of Throttle and Retry
	Headers map[string]any // to add to a retry or dead letter
}

// Permit waits until a route may consume. While it waits it says why through
// waiting, and the route is in standby.
type Permit func(ctx context.Context, waiting func(reason string)) (Grant, error)

// Grant is the answer of a [Permit]. Both fields may be nil.
type Grant struct {
	// Revoked is closed to have the route finish its running handlers, give back
	// the rest, and ask again.
	Revoked <-chan struct{}

	// Release is called once the route has no consumer any more.
	Release func()
}

// protect calls a user's code, and turns a panic into an error.
func (c *Config) protect(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = c.Errors.Panic(v, debug.Stack())
		}
	}()
	return f()
}

// outcome reads err. A typed nil or a faulty Unwrap must not end the process.
func (c *Config) outcome(err error) Outcome {
	o := Outcome{Action: DeadLetter}
	_ = c.protect(func() error { o = c.Errors.Outcome(err); return nil })
	return o
}

func (c *Config) ordered() bool { return c.Key != nil }

// resizable reports whether the window may change while the route consumes. A
// change would pass a single active consumer's queue to one that waits, and an
// external queue may be of that kind. On an ordered route nobody waits.
func (c *Config) resizable() bool {
	return c.ordered() || !c.Queue.SingleActiveConsumer && !c.Queue.External
}

// closable reports whether the route may close its consumer and carry on. That
// would delete an auto-delete queue.
func (c *Config) closable() bool { return !c.Queue.AutoDelete }

// suspendable reports whether deliveries may be stopped while handlers run.
func (c *Config) suspendable() bool { return !c.ordered() && c.resizable() && c.closable() }
