package warren

import (
	"context"
	"errors"

	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/consume"
)

// JSON returns a handler that decodes the body into a T for f. It follows what
// the producer declared: a byte order mark, a charset, and a gzip, deflate or zip
// content encoding of up to 64 MiB when plain. If T has a method Validate() error,
// that is called next. [MessageFrom] gives f the message as it came.
//
// A body that does not decode, is null, is not valid text or fails Validate is
// dead-lettered at once, with the cause.
func JSON[T any](f func(context.Context, T) error) Handler {
	return decoder[T, any]{body.JSON, f}
}

// Decode is [JSON] for any format, with a function such as xml.Unmarshal or
// proto.Unmarshal. That is given the decompressed bytes, and a *T or, if T is
// itself a pointer, a new T.
func Decode[T, Into any](unmarshal func(body []byte, into Into) error, f func(context.Context, T) error) Handler {
	d := decoder[T, Into]{f: f}
	if unmarshal != nil {
		d.read = body.Unmarshaling(unmarshal)
	}
	return d
}

type decoder[T, Into any] struct {
	read body.Reader[Into]
	f    func(context.Context, T) error
}

func (d decoder[T, Into]) CheckRoute(RouteInfo) error {
	if d.read == nil || d.f == nil {
		return errors.New("a function given to JSON or Decode is nil")
	}
	_, err := body.Target[Into](new(T))
	return err
}

func (d decoder[T, Into]) Handle(ctx context.Context, m *Message) error {
	v, err := body.Value[T](m, d.read)
	if err != nil {
		return Permanent(err)
	}
	if MessageFrom(ctx) != m { // middleware passed on another, or there is no router
		ctx = context.WithValue(ctx, consume.MessageKey{}, m)
	}
	return d.f(ctx, v)
}
