package warren_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// orderKey reads the key of a body such as "key/7".
func orderKey(m *warren.Message) string {
	key, _, _ := strings.Cut(string(m.Body), "/")
	return key
}

// orderByKey groups bodies by their key.
func orderByKey(bodies []string) map[string][]string {
	keys := map[string][]string{}
	for _, body := range bodies {
		key := orderKey(&warren.Message{Body: []byte(body)})
		keys[key] = append(keys[key], body)
	}
	return keys
}

// Whatever the keys, handler times, in-place retries, requeues and pauses, each
// key's messages succeed once, one at a time, in the order they were sent.
func TestOrderHasNoInversion(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			kind := []topology.QueueType{topology.Quorum, topology.Classic}[seed%2]
			routetest.Both(t, topology.Queue{Type: kind}, func(t *testing.T, g *routetest.Rig) { orderProperty(t, g, seed) })
		})
	}
}

func orderProperty(t *testing.T, g *routetest.Rig, seed uint64) {
	type script struct {
		takes    time.Duration
		failures []error
		pauses   bool
	}
	random := rand.New(rand.NewPCG(seed, 0))
	keys := rand.NewZipf(random, 1.1, 2, 1+random.Uint64N(200))
	sent, scripts := make([]string, 800), map[string]*script{}
	for i := range sent {
		s := &script{takes: time.Duration(random.IntN(1000)) * time.Microsecond, pauses: i%300 == 150}
		switch n := random.IntN(100); {
		case n < 1:
			s.failures = []error{warren.Requeue(nil)}
		case n < 6:
			s.failures = []error{io.EOF, io.EOF}
		}
		sent[i] = fmt.Sprintf("%d/%d", keys.Uint64(), i)
		scripts[sent[i]] = s
	}
	g.Send(sent...)

	var done routetest.Log
	var running sync.Map
	policy := routetest.Quick
	policy.InPlace = true
	r := g.Router()
	r.Use(middleware.Standard(policy)...)
	r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
		if _, busy := running.LoadOrStore(orderKey(m), true); busy {
			t.Errorf("%s ran beside another of its key", m.Body)
		}
		defer running.Delete(orderKey(m))
		s := scripts[string(m.Body)]
		time.Sleep(s.takes)
		if len(s.failures) > 0 {
			err := s.failures[0]
			s.failures = s.failures[1:]
			return err
		}
		if s.pauses {
			_ = r.Pause(g.Queue)
			<-warren.Stopping(ctx)
			_ = r.Resume(g.Queue)
		}
		return done.Handle(ctx, m)
	}, warren.Concurrency(2+random.IntN(63)), warren.OrderBy(orderKey))
	stop := rabbittest.Run(t, r)
	done.Await(t, len(sent))
	rabbittest.Must(t, stop())

	got := orderByKey(done.All())
	for key, want := range orderByKey(sent) {
		routetest.Equal(t, got[key], want...)
	}
	g.Left(0, 0)
}

func TestOrderLetsOtherKeysPassAHotOne(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		for i := range 20 {
			g.Send(fmt.Sprint("hot/", i))
		}
		g.Send(routetest.Numbers(200)...)
		var done routetest.Log
		release := make(chan struct{})
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if orderKey(m) == "hot" {
				<-release
			}
			return done.Handle(ctx, m)
		}, warren.Concurrency(4), warren.OrderBy(orderKey))
		rabbittest.Run(t, r)
		routetest.Same(t, done.Await(t, 200), routetest.Numbers(200)...)
		close(release)
		done.Await(t, 220)
	})
}

func TestOrderHoldsAKeyDuringItsRetry(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a/1", "a/2")
		var done routetest.Log
		r := g.Router()
		r.Use(middleware.Standard(routetest.Quick)...)
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if string(m.Body) == "a/1" && m.Attempt == 1 {
				return io.EOF
			}
			return done.Handle(ctx, m)
		}, warren.Concurrency(4), warren.OrderBy(orderKey))
		rabbittest.Run(t, r)
		routetest.Equal(t, done.Await(t, 2), "a/1", "a/2")
	})
}

func TestOrderSurvivesAKeyFunctionThatPanics(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a", "b", "c")
		var done routetest.Log
		r := g.Router()
		r.Handle(g.Queue, &done, warren.Concurrency(4), warren.OrderBy(func(m *warren.Message) string { return m.Headers["key"].(string) }))
		rabbittest.Run(t, r)
		routetest.Equal(t, done.Await(t, 3), "a", "b", "c")
	})
}

// A key can be held up for longer than the broker lets a consumer hold a delivery.
func TestOrderGivesDeliveriesBackBeforeTheConsumerTimeout(t *testing.T) {
	q := topology.Queue{Arguments: topology.Arguments{"x-consumer-timeout": 1500}}
	test := func(t *testing.T, g *routetest.Rig) {
		g.Send("a/1", "a/2", "a/3")
		var done routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if string(m.Body) == "a/1" && len(done.All()) == 0 {
				<-warren.Stopping(ctx)
				done.Add("given back")
				return warren.Requeue(nil)
			}
			return done.Handle(ctx, m)
		}, warren.OrderBy(orderKey))
		rabbittest.Run(t, r)
		routetest.Equal(t, done.Await(t, 4), "given back", "a/1", "a/2", "a/3")
		if problem := r.Health().Routes[0].LastError; problem != "" {
			t.Errorf("the route was interrupted: %s", problem)
		}
	}
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, routetest.Memory(t, q)) }) // its timeout is exact, so its clock must be too
	test(t, routetest.New(t, rabbittest.Dial(t, rabbittest.URL(t)), rabbittest.Name(t), q))
}
