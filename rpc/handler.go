package rpc

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/request"
	"github.com/warren/warren/middleware"
)

// ErrAbandoned is why a request is discarded once its deadline has passed.
var ErrAbandoned = errors.New("the caller has given up")

// Handler returns a handler that answers each request with the result of f,
// through p. The context of f ends at the caller's deadline, and a request that is
// past it is discarded. A request with no ReplyTo is handled and not answered.
//
// An error picks the outcome as in any handler, but no retry is made that would
// come after the deadline. Once the failure is final, the caller gets its text as
// an [*Error]. A panic and a body that does not decode are final at once.
//
// The reply is sent when all middleware has returned, so it never tells of work
// that then fails to commit.
func Handler[Req, Resp any](p broker.Publisher, f func(context.Context, Req) (Resp, error)) warren.Handler {
	return HandlerAs(p, jsonFormat, f)
}

// HandlerAs is [Handler] for another format than JSON.
func HandlerAs[Req, Resp any](p broker.Publisher, format *Format, f func(context.Context, Req) (Resp, error)) warren.Handler {
	return &handler[Req, Resp]{p, format, f}
}

type handler[Req, Resp any] struct {
	publisher broker.Publisher
	format    *Format
	f         func(context.Context, Req) (Resp, error)
}

func (h *handler[Req, Resp]) CheckRoute(warren.RouteInfo) error {
	if h.publisher == nil || h.format == nil || h.f == nil {
		return errors.New("the publisher, format or function given to rpc.Handler is nil")
	}
	return nil
}

func (h *handler[Req, Resp]) Handle(ctx context.Context, m *warren.Message) error {
	r := newResponse(ctx, h.publisher, m)
	r.failure = r.classify(h.run(ctx, m, r))
	if request.Leave(ctx, &r.Pending) {
		return r.failure
	}
	return r.answer(ctx, r.failure)
}

// run calls the function, unless the deadline has passed, and puts its result in r.
func (h *handler[Req, Resp]) run(ctx context.Context, m *warren.Message, r *response) error {
	if r.Misses(0) {
		return context.DeadlineExceeded
	}
	ctx, cancel := r.withDeadline(ctx)
	defer cancel()
	return middleware.Recover()(warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
		asText := isText(m)
		req, err := decode[Req](h.format, m)
		if err != nil {
			return warren.Permanent(err)
		}
		resp, err := h.f(ctx, req)
		if err != nil {
			return err
		}
		return warren.Permanent(h.format.encode(&r.reply, resp, asText))
	})).Handle(ctx, m)
}
