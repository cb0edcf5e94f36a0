package warrentest

import (
	"cmp"
	"context"
	"log/slog"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// Result is how one attempt at a message ended.
type Result struct {
	warren.Outcome       // what the router would do
	Err            error // what came out of the chain; a *warren.PanicError for a panic
}

// Handle gives m to h once, through mw, and returns the result without acting on
// it. The handler gets a copy of m as a broker would deliver it, and the context
// that a router would give. Queue defaults to "test", and Attempt to 1.
func Handle(t testing.TB, h warren.Handler, m *warren.Message, mw ...warren.Middleware) Result {
	t.Helper()
	var result *Result
	capture := func(next warren.Handler) warren.Handler {
		return warren.HandlerFunc(func(ctx context.Context, got *warren.Message) error {
			got.Exchange, got.RoutingKey, got.UserID, got.TTL = m.Exchange, m.RoutingKey, m.UserID, m.TTL
			got.Attempt, got.Redelivered = max(m.Attempt, 1), m.Redelivered
			err := next.Handle(ctx, got)
			result = &Result{warren.OutcomeOf(err), err}
			return nil
		})
	}
	queue := cmp.Or(m.Queue, "test")
	b := New(t)
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: {}}}, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Use(capture, middleware.Recover())
	r.Handle(queue, h, warren.With(mw...))
	stop := b.Start(r)
	defer stop()

	sent := *m
	sent.Exchange, sent.RoutingKey, sent.Queue, sent.UserID, sent.TTL, sent.Delay = "", queue, "", "", 0, 0
	b.Send(&sent)
	if result == nil {
		t.Fatal("warrentest: the handler did not return")
	}
	return *result
}
