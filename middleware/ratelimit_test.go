package middleware_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestRateLimitSpacesMessagesAcrossWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := routetest.Memory(t, topology.Queue{})
		g.Send(routetest.Numbers(5)...)
		var seen routetest.Log
		start := time.Now()
		r := g.Router()
		r.Use(middleware.RateLimit(rate.NewLimiter(10, 2)))
		r.HandleFunc(g.Queue, func(context.Context, *warren.Message) error {
			seen.Add(time.Since(start).Round(time.Millisecond).String())
			return nil
		}, warren.Concurrency(8))
		rabbittest.Run(t, r)
		routetest.Equal(t, seen.Await(t, 5), "0s", "0s", "100ms", "200ms", "300ms")
	})
}

func TestRateLimitKeepsBatchesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := routetest.Memory(t, topology.Queue{})
		g.Send(routetest.Numbers(9)...)
		var seen routetest.Log
		start := time.Now()
		r := g.Router()
		r.Use(middleware.RateLimit(rate.NewLimiter(1, 1)))
		r.HandleBatch(g.Queue, warren.Batch{Size: 3, Wait: time.Second}, func(_ context.Context, msgs []*warren.Message) error {
			seen.Add(fmt.Sprint(time.Since(start).Round(time.Millisecond), routetest.Bodies(msgs)))
			return nil
		})
		rabbittest.Run(t, r)
		routetest.Equal(t, seen.Await(t, 3), "0s [0 1 2]", "2s [3 4 5]", "5s [6 7 8]")
	})
}

func TestRateLimitOfZeroHoldsUntilItIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := routetest.Memory(t, topology.Queue{})
		var done routetest.Log
		limiter := rate.NewLimiter(1, 1)
		r := g.Router()
		r.Handle(g.Queue, &done, warren.With(middleware.RateLimit(limiter)))
		rabbittest.Run(t, r)
		limiter.SetLimit(0)
		g.Send("a", "b", "c")
		time.Sleep(time.Minute)
		routetest.Equal(t, done.All())
		limiter.SetLimit(1)
		routetest.Equal(t, done.Await(t, 3), "a", "b", "c")
	})
}

func TestRateLimitDoesNotHoldUpShutdown(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a", "b", "c")
		var done routetest.Log
		r := g.Router(warren.DrainTimeout(time.Hour))
		r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 1})...)
		r.Use(middleware.RateLimit(rate.NewLimiter(rate.Every(time.Hour), 1)))
		r.Handle(g.Queue, &done, warren.Concurrency(2))
		stop := rabbittest.Run(t, r)
		done.Await(t, 1)
		g.Holding(r, 2)
		rabbittest.Must(t, stop())
		g.Left(2, 0)
	})
}

func TestRateLimitThatLetsNothingThroughFailsAtTheStart(t *testing.T) {
	for _, l := range []*rate.Limiter{nil, rate.NewLimiter(0, 1), rate.NewLimiter(1, 0)} {
		r := routetest.Memory(t, topology.Queue{}).Router()
		r.Handle("q", new(routetest.Log), warren.With(middleware.RateLimit(l)))
		routetest.Refused(t, r, "positive rate and burst")
	}
}
