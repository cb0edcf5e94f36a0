package middleware

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wrap"
)

// checked returns middleware that runs handle, on the routes that check allows.
func checked(check func(warren.RouteInfo) error, handle func(context.Context, *warren.Message, warren.Handler) error) warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return checkedHandler{func(ctx context.Context, m *warren.Message) error { return handle(ctx, m, next) }, check, next}
	}
}

type checkedHandler struct {
	warren.HandlerFunc
	check func(warren.RouteInfo) error
	next  warren.Handler
}

func (h checkedHandler) CheckRoute(route warren.RouteInfo) error {
	return errors.Join(h.check(route), wrap.Check(h.next, route))
}

// inBatch reports whether the message being handled is one of a batch.
func inBatch(ctx context.Context) bool {
	route, _ := warren.RouteFrom(ctx)
	return route.BatchSize > 0
}
