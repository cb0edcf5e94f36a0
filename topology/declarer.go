package topology

import (
	"context"
	"errors"
)

// Declarer is the part of a broker that holds a topology. Its methods are safe
// to call at once from several goroutines.
type Declarer interface {
	// DeclareExchange and DeclareQueue create an object unless it exists. One
	// that exists with other settings gives a *ConflictError. An External spec
	// is only checked to exist.
	DeclareExchange(ctx context.Context, e ExchangeSpec) error
	DeclareQueue(ctx context.Context, q QueueSpec) error

	// AdoptDelays says that a topology with the delay objects has been declared.
	// If they are external to it, publishing with a delay must not make them.
	AdoptDelays(external bool)

	// Bind makes a binding unless it exists.
	Bind(ctx context.Context, b BindingSpec) error

	// Unbind removes a binding if it exists. Its key and arguments must be
	// those that it was made with.
	Unbind(ctx context.Context, b BindingSpec) error

	// DeleteExchange and DeleteQueue remove an object if it exists, with its
	// bindings. A queue's messages are lost, and its consumers are cancelled.
	DeleteExchange(ctx context.Context, name string) error
	DeleteQueue(ctx context.Context, name string) error

	// DeleteEmptyQueue is DeleteQueue for a queue with no consumer and no ready
	// message. Any other gives ErrInUse. A quorum queue cannot check and delete
	// in one step, so stop its publishers first.
	DeleteEmptyQueue(ctx context.Context, name string) error

	// InspectExchange and InspectQueue change nothing. They return ErrNotFound
	// for an object that does not exist.
	InspectExchange(ctx context.Context, name string) error
	InspectQueue(ctx context.Context, name string) (QueueState, error)
}

// QueueState is a queue's load at one moment.
type QueueState struct {
	Messages  int // ready for delivery; unacknowledged ones are not counted
	Consumers int
}

// Errors that a [Declarer] wraps.
var (
	ErrNotFound      = errors.New("does not exist")
	ErrAccessRefused = errors.New("access refused")
	ErrLocked        = errors.New("is locked to another connection or consumer")
	ErrLimit         = errors.New("is over a limit of the broker")
	ErrInUse         = errors.New("has messages or consumers")
)
