package warren

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/routing"
)

// Event ties a Go type, sent as JSON, to its address. Declare it once, in a
// package that the publisher and the consumers import.
//
// Exchange is the exchange's name on the broker. Type tells the event from others
// in a queue, so give each version of an event its own. With no Type, as suits a
// producer that sets none, the routing key does that.
type Event[T any] struct{ Exchange, RoutingKey, Type string }

// Publish sends v as this event, through a broker or an outbox.
func (e Event[T]) Publish(ctx context.Context, p broker.Publisher, v T) error {
	m, err := e.Message(v)
	if err != nil {
		return &broker.PublishError{Failures: []broker.Failure{{Err: err}}}
	}
	return p.Publish(ctx, m)
}

// Message returns what [Event.Publish] would send, so that it can be given an id,
// headers or a delay, or be sent with others. The error wraps [broker.ErrInvalid].
func (e Event[T]) Message(v T) (*Message, error) {
	encoded, err := json.Marshal(v)
	if string(encoded) == "null" {
		err = body.ErrNull // every consumer would dead-letter it
	}
	if err != nil {
		return nil, fmt.Errorf("%w: encoding %T: %w", broker.ErrInvalid, v, err)
	}
	return &Message{Exchange: e.Exchange, RoutingKey: e.RoutingKey, Type: e.Type, ContentType: "application/json", Body: encoded}, nil
}

// Handle has mux give this event to f, decoded as by [JSON]. [Router.Run] fails if
// the topology binds the mux's queue and no binding can deliver the event to it.
func (e Event[T]) Handle(mux *Mux, f func(context.Context, T) error) {
	if e.Type == "" {
		mux.Key(e.RoutingKey, JSON(f))
	} else {
		mux.Type(e.Type, JSON(f))
	}
	mux.events = append(mux.events, Event[any](e))
}

func (e Event[T]) checkRoute(route RouteInfo) error {
	if route.plan == nil { // no router has made it
		return nil
	}
	if err := routing.Check(route.plan, e.Exchange, e.RoutingKey, route.Queue); err != nil {
		return fmt.Errorf("event %q can never arrive: %w", cmp.Or(e.Type, e.RoutingKey), err)
	}
	return nil
}
