package warren

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/topology"
)

// The causes, as context.Cause gives them, of a handler's context ending.
var (
	// ErrDrainTimeout means that the router is shutting down and has waited long enough.
	ErrDrainTimeout = consume.ErrDrainTimeout
	// ErrDeliveryLost means that the broker has taken the delivery back and will deliver it again.
	ErrDeliveryLost = consume.ErrDeliveryLost
)

type routeKey struct{}

// MessageFrom returns the message being handled, or nil outside a handler.
func MessageFrom(ctx context.Context) *Message {
	m, _ := ctx.Value(consume.MessageKey{}).(*Message)
	return m
}

// RouteInfo describes a route to the handlers and middleware on it.
type RouteInfo struct {
	Queue       topology.QueueSpec
	Concurrency int
	Prefetch    int  // 0 unless the route fixes it
	BatchSize   int  // 0 unless the route takes batches
	Ordered     bool // see OrderBy

	Broker broker.Broker // the router's
	Logger *slog.Logger  // the router's, with the queue's name

	plan    *topology.Plan // that Queue is a part of
	retries *atomic.Bool   // the router's
}

// NoteRetries tells the router, from a [RouteChecker], that failures are retried.
// A router that is never told so warns at the start.
func (r RouteInfo) NoteRetries() {
	if r.retries != nil {
		r.retries.Store(true)
	}
}

// RouteFrom returns the route of the message being handled, if a router delivered it.
func RouteFrom(ctx context.Context) (RouteInfo, bool) {
	if info, ok := ctx.Value(routeKey{}).(*RouteInfo); ok {
		return *info, true
	}
	return RouteInfo{}, false
}

// Stopping returns a channel that is closed when the route stops taking
// messages, for a shutdown or a pause. Code that is only waiting its turn should
// then return [Requeue] and not use up the drain timeout. Outside a router the
// channel is nil.
func Stopping(ctx context.Context) <-chan struct{} { return consume.Stopping(ctx) }

// Ack acknowledges the message being handled, or the whole batch, before the
// handler returns. It is for jobs that outlast the broker's consumer timeout.
// From then on a crash loses the message, and a lost connection does not cancel
// the handler. An error that the handler returns is still retried or
// dead-lettered. Calling Ack again, or outside a router, does nothing.
func Ack(ctx context.Context) error { return consume.AckNow(ctx) }
