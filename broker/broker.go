// Package broker talks to RabbitMQ.
//
// [Dial] returns a [Conn] that reconnects by itself. Its Publish returns nil
// only once the broker has confirmed and routed every message. Services consume
// through warren.Router, which drives the [Broker] interface for them.
package broker

import (
	"context"
	"time"

	"github.com/warren/warren/topology"
)

// Publisher sends messages.
type Publisher interface {
	// Publish sends msgs in order and leaves them unchanged. It returns nil if
	// the broker has them all, and otherwise a *PublishError.
	Publish(ctx context.Context, msgs ...*Message) error
}

// PublisherFunc makes a function a [Publisher].
type PublisherFunc func(ctx context.Context, msgs ...*Message) error

// Publish calls f.
func (f PublisherFunc) Publish(ctx context.Context, msgs ...*Message) error { return f(ctx, msgs...) }

// PublishMiddleware wraps a [Publisher]. To change a message it must pass on a
// copy, with a copy of its headers. It may split, merge, filter or reorder a
// call. If it then returns the error of an inner call, a message counts as
// confirmed only if it, or a copy with the same address, was. By returning nil
// it answers for them all.
type PublishMiddleware func(Publisher) Publisher

// Broker is a message broker: [*Conn], or the one in package memory. Its
// methods are safe to call at once from several goroutines. During an outage
// they wait for the connection until their context ends.
type Broker interface {
	topology.Declarer
	Publisher

	// CheckPublish reports why the broker would refuse a message with this
	// exchange and key, without sending one. It does not check routing. It
	// returns ErrBlocked if an alarm keeps it from finding out.
	CheckPublish(ctx context.Context, exchange, routingKey string) error

	// CheckQueue returns nil unless q shows signs of not answering, as a quorum
	// queue does without a leader or a majority. It may then wait until ctx ends.
	// A check of an empty dead-letter or delay queue counts as a use of it. The
	// error wraps [errors.ErrUnsupported] if the broker's limits allow no check.
	CheckQueue(ctx context.Context, q topology.QueueSpec) error

	// Consume has the broker push messages from queue, at most window of them
	// unsettled at a time. It calls deliver in queue order on one goroutine,
	// possibly before Consume returns; deliver must not block. The context
	// bounds only the start.
	Consume(ctx context.Context, queue string, window int, deliver func(*Delivery)) (Consumer, error)

	// Browse opens a way to take messages from queue on request. Unlike a
	// consumer, its Next never causes an auto-delete queue to be deleted.
	Browse(ctx context.Context, queue string) (Browser, error)

	// OpenInbox opens an address for replies. It calls deliver on one goroutine;
	// deliver must not block. The context bounds only the start.
	OpenInbox(ctx context.Context, deliver func(*Message)) (Inbox, error)

	// Status reports the state of the connection.
	Status() Status
}

// Delivery is a message that the broker holds until it is settled.
type Delivery struct {
	Message

	// Tag identifies the delivery to the Consumer or Browser it came from.
	Tag uint64

	// Returns is how often a quorum queue has taken the message back. Its
	// delivery limit counts all of those times, or from RabbitMQ 4.3 some.
	Returns int

	// Moved is true if a migration has put the message in this queue.
	Moved bool

	waitAgain *Message // the copy to send, if it is a delayed message that came early
}

// Settlement is what becomes of a delivery.
type Settlement uint8

// The settlements.
const (
	Ack     Settlement = iota + 1 // remove it
	Requeue                       // put it back
	Reject                        // leave it to the broker's dead-lettering, if any
)

// Settler settles the deliveries of one channel. It does not outlive its
// connection: once that is lost the broker has taken back what was unsettled,
// and settling it does nothing. Its methods are safe to call at once.
type Settler interface {
	// Settle does not block. The broker is told within milliseconds. Only the
	// first settlement of a tag counts.
	Settle(tag uint64, how Settlement)

	// Sync returns once the broker has received every settlement so far.
	Sync(ctx context.Context) error

	// Close sends what is settled and gives back the rest: a Consumer's in order.
	Close(ctx context.Context) error
}

// Consumer is a subscription to a queue. Close it even after it has ended.
type Consumer interface {
	Settler

	// Window returns how many deliveries may be unsettled.
	Window() int

	// Resize changes the window if that can be done with no redelivery, which
	// takes a backlog. It does not block, and Window shows whether it worked.
	// Deliveries that are already held may not count against the new window.
	// Do not use it where another consumer waits to be the single active one.
	Resize(window int)

	// Suspend sets the window to zero until the next Resize. Deliveries that are
	// held stay so, and those in transit arrive or go back to the queue. It has
	// the limit of Resize, and would delete an auto-delete queue.
	Suspend(ctx context.Context) error

	// Replaced returns how many of the windows that Resize and Suspend have ended
	// still have unsettled deliveries. A quorum queue counts each as a consumer.
	Replaced() int

	// Done is closed after the last call to deliver. Err then says why.
	Done() <-chan struct{}
	Err() error
}

// Browser takes messages from a queue on request.
type Browser interface {
	Settler

	// Next returns the next message, or nil if none is ready. On a quorum queue
	// each call costs a disk write, and Close gives back what Next took in no
	// particular order.
	Next(ctx context.Context) (*Delivery, error)

	// Take returns the next n messages, at most 65,535, or fewer once none has
	// come for as long as patience. It subscribes for that time, so it would
	// delete an auto-delete queue. Close gives back the batches in order, on
	// RabbitMQ 3.13 up to 32 of them. Settle nothing while Take runs.
	Take(ctx context.Context, n int, patience time.Duration) ([]*Delivery, error)
}

// Status is the state of a broker's connection. It holds no password.
type Status struct {
	Connected  bool      `json:"connected"`
	Since      time.Time `json:"since"`             // when Connected last changed
	Address    string    `json:"address,omitempty"` // host and port of the node
	Version    string    `json:"version,omitempty"` // of RabbitMQ
	Blocked    string    `json:"blocked,omitempty"` // the alarm that stops publishing
	Reconnects int       `json:"reconnects"`
	LastError  string    `json:"lastError,omitempty"`

	// InProcess is true of a broker that nobody outside the program can change.
	InProcess bool `json:"inProcess,omitempty"`
}
