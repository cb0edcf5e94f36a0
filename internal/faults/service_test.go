package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// route is one of the ways in which the service consumes. Each has a queue.
type route uint8

const (
	plain       route = iota // concurrent handlers
	batched                  // HandleBatch
	ordered                  // OrderBy
	packed                   // Unpack, with several ids in a message
	classic                  // as plain, on a classic queue
	partitioned              // as ordered, on a queue with Partitions
	routes                   // how many there are
)

var (
	quorumRoutes  = []route{plain, batched, ordered, packed}
	clusterRoutes = []route{plain, batched, ordered, packed, partitioned}
	allRoutes     = []route{plain, batched, ordered, packed, classic}
)

func (r route) String() string {
	return [...]string{"plain", "batched", "ordered", "packed", "classic", "partitioned"}[r]
}

func (r route) keepsOrder() bool { return r == ordered || r == partitioned }

// parts returns how many ids one of the route's messages carries.
func (r route) parts() int {
	if r == packed {
		return 3
	}
	return 1
}

const (
	maxAttempts = 3
	keys        = 50 // of a route that keeps order
	idSize      = 4  // a body is one id for each part
)

func idOf(body []byte) uint32 { return binary.BigEndian.Uint32(body) }

// fate is what the service does with an id.
type fate int

const (
	succeeds fate = iota
	slow
	requeued // half the times it is seen
	crashes  // the process, every time
	panicsOnce
	failsTwice
	failsAlways
	failsForGood // with a permanent error
)

// attempts returns how many it takes.
func (f fate) attempts() uint8 {
	switch f {
	case panicsOnce:
		return 2
	case failsTwice, failsAlways:
		return maxAttempts
	}
	return 1
}

func (f fate) dies() bool { return f == failsAlways || f == failsForGood || f == crashes }

// service describes the program under test. It travels to child processes as JSON.
type service struct {
	Name      string // of its exchange, and the start of its queues' names
	Routes    []route
	Queue     topology.Queue // their defaults
	Addresses []string
	Instance  uint8

	Mixed    bool                    // some ids fail and some are slow; otherwise all succeed
	Retry    time.Duration           // the first wait
	Work     map[route]time.Duration // what every call of a handler takes
	Crash    map[route]uint32        // an id that kills the process
	Padding  int                     // bytes of header on every message
	AckEarly bool                    // the mistake that the ledger must catch
}

func (s service) queue(r route) string { return s.Name + "." + r.String() }

func (s service) fate(r route, id uint32) fate {
	if crash, ok := s.Crash[r]; ok && id == crash {
		return crashes
	}
	if n := id % 499; s.Mixed && n < 10 { // a prime, so that every key and place in a batch has its turn
		return [...]fate{slow, failsTwice, slow, panicsOnce, slow, failsAlways, slow, failsForGood, slow, requeued}[n]
	}
	return succeeds
}

func (s service) topology() topology.Config {
	c := topology.Config{
		DefaultQueue: s.Queue,
		Exchanges:    map[string]topology.Exchange{s.Name: {}},
		Queues:       map[string]topology.Queue{},
		Bindings:     map[string]topology.Binding{},
	}
	for _, r := range s.Routes {
		var q topology.Queue
		if r == classic {
			q.Type = topology.Classic
		}
		if r == partitioned {
			q.Partitions = 2 * maxInstances
		}
		c.Queues[s.queue(r)] = q
		c.Bindings[r.String()] = topology.Binding{Exchange: s.Name, Queue: s.queue(r), RoutingKey: r.String()}
	}
	return c
}

// router returns the service, which calls record before it settles a message.
func (s service) router(b broker.Broker, log *slog.Logger, record func(entry)) *warren.Router {
	router := warren.NewRouter(b, s.topology(), warren.Logger(log))
	router.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: maxAttempts, Initial: s.Retry})...)
	for _, r := range s.Routes {
		h := &handler{service: s, route: r, record: record}
		switch r {
		case batched:
			router.HandleBatch(s.queue(r), warren.Batch{Size: 40, Wait: 10 * time.Millisecond}, h.batch, warren.Concurrency(2))
		case ordered, partitioned:
			router.HandleFunc(s.queue(r), h.keyed, warren.Concurrency(8),
				warren.OrderBy(func(m *warren.Message) string { return strconv.Itoa(int(idOf(m.Body) % keys)) }))
		case packed:
			router.HandleFunc(s.queue(r), h.one, warren.Concurrency(8), warren.Unpack(unpack))
		default:
			router.HandleFunc(s.queue(r), h.one, warren.Concurrency(8))
		}
	}
	return router
}

func unpack(m *warren.Message) (parts []*warren.Message, _ error) {
	if len(m.Body) == idSize {
		return nil, nil // the retry of a part
	}
	for body := range slices.Chunk(m.Body, idSize) {
		part := m.Forward()
		part.Body = body
		parts = append(parts, part)
	}
	return parts, nil
}

type handler struct {
	service
	route  route
	record func(entry)
	busy   [keys]atomic.Int32
}

func (h *handler) one(ctx context.Context, m *warren.Message) error {
	if err := h.begin(ctx); err != nil {
		return err
	}
	err := h.decide(m)
	if err != nil && h.fate(h.route, idOf(m.Body)) == panicsOnce {
		panic(err)
	}
	return err
}

func (h *handler) batch(ctx context.Context, batch []*warren.Message) error {
	if err := h.begin(ctx); err != nil {
		return err
	}
	failed := warren.BatchError{}
	for i, m := range batch {
		if err := h.decide(m); err != nil {
			failed[i] = err
		}
	}
	return failed
}

func (h *handler) keyed(ctx context.Context, m *warren.Message) error {
	busy := &h.busy[idOf(m.Body)%keys]
	defer busy.Add(-1)
	if busy.Add(1) > 1 {
		h.note(overlapped, m)
	}
	return h.one(ctx, m)
}

func (h *handler) begin(ctx context.Context) error {
	if h.AckEarly {
		if err := warren.Ack(ctx); err != nil {
			return err
		}
	}
	if work := h.Work[h.route]; work > 0 && !wait.Sleep(ctx, work) {
		return ctx.Err()
	}
	return nil
}

var errDeclined = errors.New("declined")

func (h *handler) decide(m *warren.Message) error {
	switch f := h.fate(h.route, idOf(m.Body)); {
	case f == crashes:
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
		select {}
	case f == slow:
		time.Sleep(20 * time.Millisecond)
	case f == requeued && rand.IntN(2) == 0:
		return warren.Requeue(errDeclined)
	case f == failsForGood:
		h.note(failed, m)
		return warren.Permanent(errDeclined)
	case f == failsAlways, f == failsTwice && m.Attempt <= 2, f == panicsOnce && m.Attempt == 1:
		h.note(failed, m)
		return errDeclined
	}
	h.note(handled, m)
	return nil
}

func (h *handler) note(what event, m *warren.Message) {
	h.record(entry{what, h.route, h.Instance, uint8(m.Attempt), idOf(m.Body)})
}
