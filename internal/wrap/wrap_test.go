package wrap_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

func TestMiddlewareHidesNoMistake(t *testing.T) {
	all := append(middleware.Standard(),
		middleware.Timeout(time.Second), middleware.RateLimit(rate.NewLimiter(1, 1)), middleware.Breaker(middleware.BreakerPolicy{}),
		middleware.RejectFailures(), middleware.Exceptions(middleware.LogException(nil)), spring.Decompress(0))
	var mux warren.Mux
	mux.Key("order*", warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil }))
	refused := func(h warren.Handler, want string) {
		t.Helper()
		r := routetest.Memory(t, topology.Queue{}).Router()
		r.Handle("q", h)
		routetest.Refused(t, r, want)
	}
	var nested warren.Handler = &mux
	for _, mw := range all {
		nested = mw(nested)
		refused(mw(&mux), "must be whole words")
		refused(nested, "must be whole words")
		refused(mw(nil), "nil")
	}
}
