package warren

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/warren/warren/broker"
)

// Message is a message, published and delivered alike.
type Message = broker.Message

// Handler handles one delivery. Its error picks the outcome: see [OutcomeOf].
//
// The message is the handler's own to change or keep; retries and dead letters
// are made from the delivery as it arrived. The context is cancelled if the
// broker takes the delivery back, or if shutdown runs out of time.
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

// JSON returns a handler that decodes the body into a T for f. A body that does
// not decode is dead-lettered at once. [MessageFrom] gives f the rest of the message.
func JSON[T any](f func(context.Context, T) error) Handler { return Decode(json.Unmarshal, f) }

// Decode is [JSON] for any format, with a function such as xml.Unmarshal or
// proto.Unmarshal. That is given a *T or, if T is itself a pointer, a new T.
func Decode[T, Into any](unmarshal func(body []byte, into Into) error, f func(context.Context, T) error) Handler {
	return decoder[T, Into]{unmarshal, f}
}

type decoder[T, Into any] struct {
	unmarshal func([]byte, Into) error
	f         func(context.Context, T) error
}

// target readies v, and returns what to unmarshal into.
func (decoder[T, Into]) target(v *T) (Into, error) {
	var p any = v
	if t := reflect.TypeFor[T](); t.Kind() == reflect.Pointer {
		*v = reflect.New(t.Elem()).Convert(t).Interface().(T)
		p = *v
	}
	into, ok := p.(Into)
	if !ok {
		return into, fmt.Errorf("the unmarshal function takes a %v, which %T is not", reflect.TypeFor[Into](), p)
	}
	return into, nil
}

func (d decoder[T, Into]) CheckRoute(RouteInfo) error {
	if d.unmarshal == nil || d.f == nil {
		return errors.New("a function given to JSON or Decode is nil")
	}
	_, err := d.target(new(T))
	return err
}

func (d decoder[T, Into]) Handle(ctx context.Context, m *Message) error {
	var v T
	into, err := d.target(&v)
	if err == nil {
		err = d.unmarshal(m.Body, into)
	}
	if err != nil {
		return Permanent(fmt.Errorf("decoding the body as %T: %w", v, err))
	}
	if MessageFrom(ctx) != m { // middleware passed on another, or there is no router
		ctx = context.WithValue(ctx, messageKey{}, m)
	}
	return d.f(ctx, v)
}
