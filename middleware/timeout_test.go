package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func TestTimeoutLimitsEachAttempt(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("hangs")
		r := g.Router()
		r.Use(middleware.Standard(routetest.Quick)...)
		r.Use(middleware.Timeout(20 * time.Millisecond))
		r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error {
			<-ctx.Done()
			return ctx.Err()
		})
		rabbittest.Run(t, r)
		h := g.Dead(1)[0].Headers
		routetest.Equal(t, []string{fmt.Sprint(h[broker.HeaderException]), fmt.Sprint(h[broker.HeaderFailedAttempts])},
			"timed out after 20ms: context deadline exceeded", "3")
	})
}

func TestTimeoutKeepsTheOutcomeOfALateHandler(t *testing.T) {
	for want, result := range map[warren.Action]error{
		warren.ActionAck: nil, warren.ActionDiscard: warren.Discard(io.EOF), warren.ActionDeadLetter: io.EOF,
	} {
		got := warrentest.Handle(t, warren.HandlerFunc(func(ctx context.Context, _ *warren.Message) error {
			<-ctx.Done()
			return result
		}), &warren.Message{}, middleware.Timeout(time.Millisecond))
		if got.Action != want || !errors.Is(got.Err, result) {
			t.Errorf("got %v (%v), want %v", got.Action, got.Err, want)
		}
	}
}

func TestTimeoutLimitsABatch(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a", "b", "c")
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 3, Wait: time.Hour}, func(ctx context.Context, _ []*warren.Message) error {
			<-ctx.Done()
			return ctx.Err()
		}, warren.With(middleware.Timeout(50*time.Millisecond)))
		rabbittest.Run(t, r)
		routetest.Same(t, routetest.Bodies(g.Dead(3)), "a", "b", "c")
	})
}
