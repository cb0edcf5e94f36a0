package warren_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// unpackCommas splits a body at its commas, in the way that comes first to mind.
func unpackCommas(m *warren.Message) (parts []*warren.Message, err error) {
	switch body := string(m.Body); {
	case body == "error":
		return nil, errors.New("cannot split")
	case body == "panic":
		panic("cannot split")
	case body == "nil":
		return []*warren.Message{nil}, nil
	case !strings.Contains(body, ","):
		return nil, nil
	}
	for body := range bytes.SplitSeq(m.Body, []byte(",")) {
		part := *m
		part.Body = body
		parts = append(parts, &part)
	}
	return parts, nil
}

func TestUnpackGivesEachPartItsOwnOutcome(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a,bad,requeue,b", "plain")
		var seen routetest.Log
		var requeued atomic.Bool
		r := g.Router()
		r.Use(middleware.Standard(routetest.Quick)...)
		r.HandleFunc(g.Queue, func(_ context.Context, m *warren.Message) error {
			seen.Add(fmt.Sprintf("%s%d", m.Body, m.Attempt))
			if string(m.Body) == "bad" {
				return io.EOF
			} else if string(m.Body) == "requeue" && !requeued.Swap(true) {
				return warren.Requeue(nil)
			}
			return nil
		}, warren.Unpack(unpackCommas))
		stop := rabbittest.Run(t, r)
		routetest.Equal(t, routetest.Bodies(g.Dead(1)), "bad")
		routetest.Same(t, seen.Await(t, 8), "a1", "b1", "plain1", "bad1", "bad2", "bad3", "requeue1", "requeue1")
		rabbittest.Must(t, stop())
		g.Left(0, 0)
	})
}

func TestUnpackDeadLettersWhatItCannotSplit(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("error", "panic", "nil", "a,b")
		var done routetest.Log
		r := g.Router()
		r.Use(middleware.Standard()...)
		r.Handle(g.Queue, &done, warren.Unpack(unpackCommas))
		rabbittest.Run(t, r)
		routetest.Same(t, routetest.Bodies(g.Dead(3)), "error", "panic", "nil")
		routetest.Equal(t, done.Await(t, 2), "a", "b")
	})
}

func TestUnpackedPartsAreEachTheHandlersOwn(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		m := &warren.Message{Exchange: g.Queue, Body: []byte("a,b"), Headers: map[string]any{"by": "sender"}}
		rabbittest.Must(t, g.Publish(t.Context(), m))
		var seen routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(_ context.Context, m *warren.Message) error {
			seen.Add(fmt.Sprint(m.Headers["by"]))
			m.Headers["by"] = "handler"
			return nil
		}, warren.Unpack(unpackCommas))
		rabbittest.Run(t, r)
		routetest.Equal(t, seen.Await(t, 2), "sender", "sender")
	})
}

func TestUnpackFinishesABegunDeliveryAtShutdown(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a,b,c", "d,e")
		var seen routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			defer func() { <-warren.Stopping(ctx) }()
			return seen.Handle(ctx, m)
		}, warren.Unpack(unpackCommas), warren.Prefetch(2))
		stop := rabbittest.Run(t, r)
		seen.Await(t, 1)
		g.Holding(r, 4) // three parts, and a delivery that is not unpacked yet
		rabbittest.Must(t, stop())
		routetest.Equal(t, seen.All(), "a", "b", "c")
		g.Left(1, 0)
	})
}

func TestUnpackKeepsOrderAtShutdown(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a/1", "a/2", "a/3,b/1") // the last begins, with b/1, before the second
		var seen routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			defer func() { <-warren.Stopping(ctx) }()
			return seen.Handle(ctx, m)
		}, warren.Unpack(unpackCommas), warren.OrderBy(orderKey), warren.Concurrency(2))
		stop := rabbittest.Run(t, r)
		seen.Await(t, 2)
		rabbittest.Must(t, stop())
		routetest.Equal(t, orderByKey(seen.All())["a"], "a/1", "a/2", "a/3")
		g.Left(0, 0)
	})
}

func TestUnpackKeepsOrderWhenAPauseFindsAKeyWaiting(t *testing.T) {
	for name, sent := range map[string][]string{
		"a part":                    {"a/1,a/2,b/1", "a/3"},
		"a message ahead of a part": {"a/1", "a/2,b/1", "a/3"},
	} {
		t.Run(name, func(t *testing.T) {
			routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
				g.Send(sent...)
				var done routetest.Log
				var waited atomic.Bool
				r := g.Router()
				r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
					if string(m.Body) == "a/1" && !waited.Swap(true) { // as an in-place retry or a breaker does
						<-warren.Stopping(ctx)
						_ = r.Resume(g.Queue)
						return warren.Requeue(nil)
					}
					return done.Handle(ctx, m)
				}, warren.Unpack(unpackCommas), warren.OrderBy(orderKey), warren.Concurrency(2))
				stop := rabbittest.Run(t, r)
				done.Await(t, 1)
				rabbittest.Eventually(t, "the first has begun", waited.Load)
				g.Holding(r, 3)
				rabbittest.Must(t, r.Pause(g.Queue))
				rabbittest.Eventually(t, "the key is through", func() bool { return len(orderByKey(done.All())["a"]) >= 3 })
				rabbittest.Must(t, stop())
				routetest.Equal(t, orderByKey(done.All())["a"], "a/1", "a/2", "a/3")
				g.Left(0, 0)
			})
		})
	}
}

func TestUnpackFillsBatchesAcrossDeliveries(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a,b", "c,d,e")
		var seen routetest.Log
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 3, Wait: time.Hour}, batchNote(&seen), warren.Unpack(unpackCommas))
		stop := rabbittest.Run(t, r)
		seen.Await(t, 1)
		rabbittest.Must(t, stop())
		routetest.Equal(t, seen.All(), "a b c", "d e")
		g.Left(0, 0)
	})
}
