package warrentest_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

// Two instances share an ordered queue. One message fails once, and another always.
func orderedService(t *testing.T, b *warrentest.Broker, q string, partitions int, p middleware.RetryPolicy) {
	var ran routetest.Log
	for range 2 {
		r := router(b, p, map[string]topology.Queue{q: {Partitions: partitions}})
		r.HandleFunc(q, func(_ context.Context, m *warren.Message) error {
			if ran.Add(m.ID + strconv.Itoa(m.Attempt)); m.ID == "a" && m.Attempt == 1 || m.ID == "b" {
				return errBusy
			}
			return nil
		}, warren.OrderBy(func(*warren.Message) string { return "" }))
		b.Start(r)
	}
	b.Send(&warren.Message{RoutingKey: q, ID: "a"}, &warren.Message{RoutingKey: q, ID: "b"}, &warren.Message{RoutingKey: q, ID: "c"})
	routetest.Equal(t, ran.All(), "a1", "a2", "b1", "b2", "b3", "c1")
	equal(t, "delivered, retried, dead and published",
		[]string{ids(b.Delivered(q)), ids(b.Retried(q)), ids(b.DeadLettered(q)), ids(b.Published())}, []string{"abc", "", "b", ""})
}

func TestWaitWithOrderedRoutes(t *testing.T) {
	for _, partitions := range []int{0, 3} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			everywhere(t, func(t *testing.T, b *warrentest.Broker, q, _ string) { orderedService(t, b, q, partitions, quick) })
			t.Run("waits of an hour", func(t *testing.T) {
				warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
					orderedService(t, b, "q", partitions, middleware.RetryPolicy{MaxAttempts: 3, Initial: time.Hour})
				})
			})
		})
	}
}
