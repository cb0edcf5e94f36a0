package warren

import (
	"context"

	"github.com/warren/warren/broker"
)

// Message is a message, published and delivered alike.
type Message = broker.Message

// Handler handles one delivery. Its error picks the outcome: see [OutcomeOf].
//
// The message is the handler's own to change or keep; retries and dead letters
// are made from the delivery as it arrived. The context ends when Handle
// returns, and earlier if the broker takes the delivery back or shutdown runs out of time.
type Handler interface {
	Handle(ctx context.Context, m *Message) error
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, m *Message) error

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, m *Message) error { return f(ctx, m) }

// Middleware wraps a handler. It is called once for each route, when the router starts.
type Middleware func(Handler) Handler

// RouteChecker is a [Handler], or the result of a [Middleware], that cannot
// work on every route. An error from CheckRoute keeps the router from starting.
type RouteChecker interface {
	CheckRoute(RouteInfo) error
}
