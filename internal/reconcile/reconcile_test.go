package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var errDeclined = errors.New("declined")

// service is a router with the one queue "work", in a vhost of its own.
type service struct {
	*warren.Router
	*testing.T
	conn *broker.Conn

	mu  sync.Mutex
	log strings.Builder
}

func newService(t *testing.T, v *rt.VHost, q topology.Queue) *service {
	s := &service{T: t, conn: rt.Dial(t, v.URL)}
	config := topology.Config{Queues: map[string]topology.Queue{"work": q}}
	s.Router = warren.NewRouter(s.conn, config, warren.Logger(slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelWarn}))))
	return s
}

func (s *service) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.Write(line)
	return s.Output().Write(line)
}

func (s *service) logged(text string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Count(s.log.String(), text)
}

func (s *service) send(msgs ...*broker.Message) {
	s.Helper()
	rt.Must(s.T, s.conn.Publish(s.Context(), msgs...))
}

func numbered(n int, template broker.Message) []*broker.Message {
	msgs := make([]*broker.Message, n)
	for i := range msgs {
		m := template
		m.ID, msgs[i] = strconv.Itoa(i), &m
	}
	return msgs
}

func ids(msgs []*broker.Message) (ids []string) {
	for _, m := range msgs {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestRetriesEnterAFullQueueSoonAfterItHasRoom(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			const retries = 40 // more than the broker moves at a time
			s := newService(t, rt.NewVHost(t), topology.Queue{Type: kind, MaxLength: 50})
			var failed sync.WaitGroup
			failed.Add(retries)
			room, retried := make(chan struct{}), make(chan *warren.Message, retries)
			s.HandleFunc("work", func(ctx context.Context, m *warren.Message) error {
				switch {
				case m.Type == "filler":
					select {
					case <-room:
					case <-warren.Stopping(ctx):
					}
				case m.Attempt == 1:
					failed.Done()
					return warren.RetryAfter(errDeclined, 3*time.Second)
				default:
					retried <- m
				}
				return nil
			}, warren.Prefetch(retries))
			rt.Run(t, s.Router)
			s.send(numbered(retries, broker.Message{RoutingKey: "work", Headers: map[string]any{"tenant": "a"}})...)
			failed.Wait()
			rt.Eventually(t, "the queue stays full until health says so", func() bool {
				_ = s.conn.Publish(t.Context(), numbered(20, broker.Message{RoutingKey: "work", Type: "filler"})...) // most are refused
				return strings.Contains(s.Health().Topology, `queue "work" is full`)
			})
			if s.Health().Ready || s.logged("raise its MaxLength") != 1 {
				t.Errorf("ready is %v, and the remedy was logged %d times", s.Health().Ready, s.logged("raise its MaxLength"))
			}

			close(room)
			start := time.Now()
			for range retries { // the broker by itself would take three minutes
				if m := rt.Receive(t, retried); m.Attempt != 2 || m.RoutingKey != "work" || fmt.Sprint(m.Headers) != "map[tenant:a]" {
					t.Fatalf("the retry is %+v", m)
				}
			}
			t.Logf("all were handled %v after there was room", time.Since(start))
			rt.Eventually(t, "health is ready", func() bool { return s.Health().Ready })
		})
	}
}

func TestARetryKeepsItsRank(t *testing.T) {
	t.Parallel()
	const others = 100
	for name, c := range map[string]struct {
		queue  topology.Queue
		theirs uint8
	}{
		"classic": {topology.Queue{MaxPriority: 10}, 5},
		"quorum":  {topology.Queue{}, 4}, // 4.0 to 4.2 have two ranks there: above 4, and the rest
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t, rt.NewVHost(t), c.queue)
			if c.queue.MaxPriority == 0 && strings.HasPrefix(s.conn.Status().Version, "3.") {
				return // its quorum queues have no priorities
			}
			proceed, handled := make(chan struct{}), make(chan *warren.Message, others+2)
			s.HandleFunc("work", func(ctx context.Context, m *warren.Message) error {
				if handled <- m; m.ID == "urgent" && m.Attempt == 1 {
					return warren.RetryAfter(errDeclined, 2*time.Second)
				}
				select {
				case <-proceed:
				case <-warren.Stopping(ctx):
				}
				return nil
			}, warren.Prefetch(1))
			rt.Run(t, s.Router)
			s.send(&broker.Message{RoutingKey: "work", ID: "urgent", Priority: 9})
			rt.Receive(t, handled)
			s.send(numbered(others, broker.Message{RoutingKey: "work", Priority: c.theirs})...)
			rt.Receive(t, handled)
			rt.AwaitDepth(t, s.conn, "work", others) // the retry, and all but the one with the handler
			close(proceed)
			for place := 0; ; place++ {
				if m := rt.Receive(t, handled); m.ID == "urgent" {
					if place > 2 || m.Priority != 9 || m.Attempt != 2 {
						t.Errorf("attempt %d, with priority %d, ran after %d others", m.Attempt, m.Priority, place)
					}
					return
				}
			}
		})
	}
}

func TestAMessageTTLPolicyEndsNoDelayEarly(t *testing.T) {
	t.Parallel()
	for name, q := range map[string]topology.Queue{"plain": {}, "bounded": {MaxLength: 100}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const delay = 4 * time.Second
			v := rt.NewVHost(t)
			v.Policy("short", `^warren\.delay\.`, map[string]any{"message-ttl": 500})
			s := newService(t, v, q)
			handled := make(chan *warren.Message, 10)
			s.HandleFunc("work", func(_ context.Context, m *warren.Message) error {
				if m.ID == "retry" && m.Attempt == 1 {
					return warren.RetryAfter(errDeclined, delay)
				}
				handled <- m
				return nil
			})
			rt.Run(t, s.Router)
			start := time.Now()
			s.send(
				&broker.Message{RoutingKey: "work", ID: "hour", Delay: time.Hour},
				&broker.Message{RoutingKey: "work", ID: "delayed", Delay: delay, Priority: 7},
				&broker.Message{RoutingKey: "work", ID: "retry", Priority: 7},
			)
			for range 2 {
				m := rt.Receive(t, handled)
				attempt := map[string]int{"delayed": 1, "retry": 2}[m.ID]
				if time.Since(start) < delay || m.Attempt != attempt || m.Priority != 7 || len(m.Headers) > 0 {
					t.Errorf("after %v: %+v", time.Since(start), m)
				}
			}
			select {
			case m := <-handled:
				t.Errorf("after %v: %+v", time.Since(start), m)
			case <-time.After(3 * time.Second): // the hour's rungs take that long in all
			}
		})
	}
}

func TestAnExpiresPolicyDeletesNothingWhileTheServiceRuns(t *testing.T) {
	t.Parallel()
	const expires = 8 * time.Second
	v := rt.NewVHost(t)
	v.Policy("tidy", ".*", map[string]any{"expires": expires.Milliseconds(), "delivery-limit": 2})
	s := newService(t, v, topology.Queue{})
	late := make(chan *warren.Message, 1)
	s.HandleFunc("work", func(_ context.Context, m *warren.Message) error {
		switch m.ID {
		case "late":
			late <- m
			return nil
		case "0":
			return warren.Reject(errDeclined)
		}
		return errDeclined
	})
	stop := rt.Run(t, s.Router)
	letters := numbered(5, broker.Message{RoutingKey: "work"})
	for i, m := range letters {
		s.send(m)
		rt.AwaitDepth(t, s.conn, "work.dlq", i+1)
	}
	s.send(&broker.Message{RoutingKey: "work", ID: "late", Delay: 4 * expires})
	rt.Receive(t, late)
	rt.Must(t, stop())
	if s.logged("declared again") > 0 || s.logged("a policy seems to delete unused queues") != 1 {
		t.Error("the log must name the policy once, and no queue that went missing")
	}
	kept := rt.Take(t, s.conn, "work.dlq", len(letters))
	if !slices.Equal(ids(kept), ids(letters)) || kept[0].Headers["x-death"] == nil || kept[1].Headers[broker.HeaderOriginalQueue] != "work" {
		t.Errorf("the dead letters are %v, and the first two have the headers %v and %v", ids(kept), kept[0].Headers, kept[1].Headers)
	}
}

func TestWithoutAnExpiresPolicyDeadLettersAreLeftAlone(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	s := newService(t, v, topology.Queue{Delays: new(false)})
	s.HandleFunc("work", func(context.Context, *warren.Message) error { return errDeclined })
	rt.Run(t, s.Router)
	s.send(numbered(3, broker.Message{RoutingKey: "work"})...)
	time.Sleep(16 * time.Second) // five rounds of checks
	browser, err := s.conn.Browse(t.Context(), "work.dlq")
	rt.Must(t, err)
	returns := 0
	for range 3 {
		d, err := browser.Next(t.Context())
		if d == nil {
			t.Fatalf("a dead letter is missing: %v", err)
		}
		returns += d.Returns
	}
	if returns > 4 { // the first and then all three, as this vhost had no canary yet
		t.Errorf("the dead letters were taken and returned %d times", returns)
	}
}

func TestCopiesKeepWhatTheSenderSaid(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	s := newService(t, v, topology.Queue{})
	retries := make(chan *warren.Message, 2)
	s.HandleFunc("work", func(_ context.Context, m *warren.Message) error {
		if m.Attempt > 1 {
			retries <- &warren.Message{Headers: maps.Clone(m.Headers)}
		}
		if m.Attempt < 3 {
			return warren.RetryAfter(errDeclined, time.Millisecond)
		}
		return errDeclined
	})
	rt.Run(t, s.Router)
	sender, url := v.User(".*", ".*", ".*")
	rt.Must(t, rt.Dial(t, url).Publish(t.Context(), &broker.Message{
		RoutingKey: "work", UserID: sender, TTL: time.Hour, Headers: map[string]any{"CC": []string{"audit"}},
	}))
	for i, m := range []*broker.Message{rt.Receive(t, retries), rt.Receive(t, retries), rt.Take(t, s.conn, "work.dlq", 1)[0]} {
		h := m.Headers
		if h[broker.HeaderOriginalUserID] != sender || h[broker.HeaderOriginalExpiration] != time.Hour.Milliseconds() ||
			fmt.Sprint(h[broker.HeaderOriginalCC]) != "[audit]" {
			t.Errorf("copy %d has the headers %v", i+1, h)
		}
	}
}
