package middleware

import (
	"slices"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
)

// expectingOutgoing returns mw with a check that warns, once, if a route's broker
// publishes without [Outgoing].
func expectingOutgoing(mw warren.Middleware) warren.Middleware {
	var once sync.Once
	return func(next warren.Handler) warren.Handler {
		h := mw(next)
		return checkedHandler{h.Handle, func(route warren.RouteInfo) error {
			if lacksOutgoing(route.Broker) {
				once.Do(func() {
					route.Logger.Warn("warren: Standard is used without Outgoing, so traces and correlation ids stop at this service; " +
						"give Dial broker.Use(middleware.Outgoing()...)")
				})
			}
			return nil
		}, h}
	}
}

// lacksOutgoing is false of a broker that does not show its middleware.
func lacksOutgoing(b broker.Broker) bool {
	shown, ok := b.(interface{ Middleware() []broker.Publisher })
	return ok && !slices.ContainsFunc(shown.Middleware(), func(p broker.Publisher) bool {
		_, traces := p.(*sendTracing)
		return traces
	})
}
