// Package wrap keeps a middleware from hiding the wiring mistakes of the handler
// inside it, when it is applied by hand as in Timeout(d)(&mux).
package wrap

import (
	"errors"

	"github.com/warren/warren"
)

// Handler returns f, which calls next, as a handler that reports next's mistakes.
func Handler(next warren.Handler, f warren.HandlerFunc) warren.Handler { return wrapper{f, next} }

type wrapper struct {
	warren.HandlerFunc
	next warren.Handler
}

func (w wrapper) CheckRoute(route warren.RouteInfo) error { return Check(w.next, route) }

// Check returns the mistakes of a wrapped handler on this route.
func Check(next warren.Handler, route warren.RouteInfo) error {
	if f, isFunc := next.(warren.HandlerFunc); next == nil || isFunc && f == nil {
		return errors.New("a middleware wraps a nil handler")
	}
	if c, ok := next.(warren.RouteChecker); ok {
		return c.CheckRoute(route)
	}
	return nil
}
