package migrate_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/management"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

// connection is a broker that a test can cut off.
type connection interface {
	broker.Broker
	Close() error
}

// rig is one test on one virtual host.
type rig struct {
	*testing.T
	broker.Broker
	connect  func() connection
	options  migrate.Options
	bindings func(context.Context) ([]topology.BindingSpec, error)
	vhost    *rt.VHost // nil in memory
}

func onBoth(t *testing.T, f func(rig)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { inMemory(t, f) })
	t.Run("rabbitmq", func(t *testing.T) { f(onRabbitMQ(t)) })
}

func inMemory(t *testing.T, f func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		t.Cleanup(func() { _ = b.Close() })
		f(rig{T: t, Broker: b, bindings: b.Bindings, connect: func() connection {
			c := b.Connect()
			t.Cleanup(func() { _ = c.Close() })
			return c
		}})
	})
}

func onRabbitMQ(t *testing.T) rig {
	v := rt.NewVHost(t)
	b := rt.Dial(t, v.URL)
	api, err := management.New(v.ManagementURL(), b.Config())
	rt.Must(t, err)
	return rig{
		T: t, Broker: b, vhost: v, bindings: api.Bindings, connect: func() connection { return rt.Dial(t, v.URL) },
		options: migrate.Options{ManagementURL: broker.Secret(v.ManagementURL())},
	}
}

func (r rig) must(err error) {
	r.Helper()
	rt.Must(r.T, err)
}

// shop is a topology whose queue "billing" has the settings q.
func shop(q topology.Queue) topology.Config {
	if q.Delays == nil {
		q.Delays = new(false) // the delay queues take long to make
	}
	return topology.Config{
		Exchanges: map[string]topology.Exchange{"orders": {}},
		Queues:    map[string]topology.Queue{"billing": q},
		Bindings: map[string]topology.Binding{
			"placed": {Exchange: "orders", Queue: "billing", RoutingKey: "order.placed"},
			"paid":   {Exchange: "orders", Queue: "billing", RoutingKey: "order.paid"},
		},
	}
}

var (
	classic = shop(topology.Queue{Type: topology.Classic})
	quorum  = shop(topology.Queue{TTL: time.Hour})
)

func (r rig) declare(c topology.Config) {
	r.Helper()
	r.must(topology.Declare(r.Context(), r, c))
}

func (r rig) migrate(c topology.Config, queues ...string) []migrate.Change {
	r.Helper()
	changes, err := migrate.Run(r.Context(), r.Broker, c, r.options, queues...)
	r.must(err)
	return changes
}

// order is message n. They take turns at the two bindings.
func order(n int) *broker.Message {
	return &broker.Message{Exchange: "orders", RoutingKey: []string{"order.placed", "order.paid"}[n%2], ID: strconv.Itoa(n)}
}

func (r rig) fill(n int) {
	r.Helper()
	msgs := make([]*broker.Message, n)
	for i := range msgs {
		msgs[i] = order(i)
	}
	r.must(r.Publish(r.Context(), msgs...))
}

// keepPublishing sends orders from first on, until stop, which returns the next number.
func (r rig) keepPublishing(first int, every time.Duration) (stop func() int) {
	b, next, stopping := r.connect(), first, make(chan struct{})
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for ; ; next += 3 {
			select {
			case <-stopping:
				return
			case <-time.After(every):
			}
			if err := b.Publish(context.Background(), order(next), order(next+1), order(next+2)); err != nil {
				r.Errorf("the publisher failed: %v", err)
				return
			}
		}
	})
	stop = sync.OnceValue(func() int {
		close(stopping)
		publisher.Wait()
		return next
	})
	r.Cleanup(func() { stop() })
	return stop
}

// holds empties queue, which must have orders 0 to n-1, once each and in order.
func (r rig) holds(queue string, n int) {
	r.Helper()
	rt.AwaitDepth(r.T, r, queue, n)
	for i, m := range rt.Take(r.T, r, queue, n) {
		if want := order(i); m.ID != want.ID || m.Exchange != want.Exchange || m.RoutingKey != want.RoutingKey {
			r.Fatalf("message %d is %s, through %q with key %q", i, m.ID, m.Exchange, m.RoutingKey)
		}
	}
}

// isTidy checks that "billing" has the shape and bindings of c, and these others,
// and that nothing of a migration is left.
func (r rig) isTidy(c topology.Config, others ...topology.BindingSpec) {
	r.Helper()
	plan, err := c.Resolve()
	r.must(err)
	for _, f := range plan.Compare(r.Context(), r) {
		if f.Status != topology.Present {
			r.Errorf("%s is %s: %v", f.Name, f.Status, f.Err)
		}
	}
	describe := func(bindings []topology.BindingSpec) (names []string) {
		for _, b := range bindings {
			if !ladder.Owns(b.Exchange) || strings.Contains(b.Queue, "billing") {
				names = append(names, management.BindingName(b))
			}
		}
		return slices.Sorted(slices.Values(names))
	}
	have, err := r.bindings(r.Context())
	r.must(err)
	if got, want := describe(have), describe(append(others, plan.Bindings...)); !slices.Equal(got, want) {
		r.Errorf("the bindings are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	for _, postfix := range []string{"backlog", "arrivals", "late", "switch", "detour", "pause", "migrating", "load"} {
		name := "billing.warren-" + postfix
		if _, err := r.InspectQueue(r.Context(), name); err == nil || r.InspectExchange(r.Context(), name) == nil {
			r.Errorf("%s is left", name)
		}
	}
	if r.InspectExchange(r.Context(), "warren.migrating") == nil {
		r.Error("warren.migrating is left")
	}
}

// mortal is a connection that dies just before a change for which fatal is true.
type mortal struct {
	connection
	mu    sync.Mutex
	fatal func(change string) bool
	died  bool
}

func (m *mortal) before(change ...any) {
	m.mu.Lock()
	dies := !m.died && m.fatal(fmt.Sprintln(change...))
	m.died = m.died || dies
	m.mu.Unlock()
	if dies {
		_ = m.Close()
	}
}

func (m *mortal) DeclareExchange(ctx context.Context, e topology.ExchangeSpec) error {
	m.before("declare exchange", e.Name)
	return m.connection.DeclareExchange(ctx, e)
}

func (m *mortal) DeclareQueue(ctx context.Context, q topology.QueueSpec) error {
	_, err := m.InspectQueue(ctx, q.Name)
	m.before("declare queue", q.Name, err == nil)
	return m.connection.DeclareQueue(ctx, q)
}

func (m *mortal) Bind(ctx context.Context, b topology.BindingSpec) error {
	_, err := m.InspectQueue(ctx, "billing.warren-late") // the switch is bound before and after
	m.before("bind", b, err == nil)
	return m.connection.Bind(ctx, b)
}

func (m *mortal) Unbind(ctx context.Context, b topology.BindingSpec) error {
	m.before("unbind", b)
	return m.connection.Unbind(ctx, b)
}

func (m *mortal) DeleteExchange(ctx context.Context, name string) error {
	m.before("delete exchange", name)
	return m.connection.DeleteExchange(ctx, name)
}

func (m *mortal) DeleteQueue(ctx context.Context, name string) error {
	m.before("delete queue", name, m.InspectExchange(ctx, "billing.warren-pause") == nil)
	return m.connection.DeleteQueue(ctx, name)
}

func (m *mortal) DeleteEmptyQueue(ctx context.Context, name string) error {
	m.before("delete empty queue", name)
	return m.connection.DeleteEmptyQueue(ctx, name)
}

func (m *mortal) Publish(ctx context.Context, msgs ...*broker.Message) error {
	m.before("publish", msgs[0].Exchange)
	err := m.connection.Publish(ctx, msgs...)
	m.before("acknowledge", msgs[0].Exchange)
	return err
}

// These let package migrate see what it would see of the connection itself.
type (
	mortalConn struct {
		*mortal
		conn *broker.Conn
	}
	mortalMemory struct {
		*mortal
		conn *memory.Broker
	}
)

func (m mortalConn) Config() broker.Config { return m.conn.Config() }

func (m mortalMemory) Bindings(ctx context.Context) ([]topology.BindingSpec, error) {
	return m.conn.Bindings(ctx)
}

// killAtEachStep calls work again and again, each time on a new connection that
// dies at the first change which no earlier call has come to. It returns how often
// that was.
func (r rig) killAtEachStep(work func(broker.Broker) error) (kills int) {
	r.Helper()
	reached := map[string]bool{}
	for ; ; kills++ {
		m := &mortal{connection: r.connect(), fatal: func(change string) bool {
			first := !reached[change]
			reached[change] = true
			return first
		}}
		var b broker.Broker
		switch conn := m.connection.(type) {
		case *broker.Conn:
			b = mortalConn{m, conn}
		case *memory.Broker:
			b = mortalMemory{m, conn}
		}
		if err := work(b); !m.died {
			r.must(err)
			return kills
		}
	}
}

// ledger checks that orders first appear in sequence.
type ledger struct {
	mu            sync.Mutex
	next, repeats int
	mistake       string
}

func (l *ledger) add(m *broker.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, _ := strconv.Atoi(m.ID)
	switch want := order(n); {
	case l.mistake != "":
	case n > l.next:
		l.mistake = fmt.Sprintf("order %d came before order %d", n, l.next)
	case m.Exchange != want.Exchange || m.RoutingKey != want.RoutingKey || m.Queue != "billing" || m.Headers["x-warren-late"] != nil || m.Headers["x-warren-moved"] != nil:
		l.mistake = fmt.Sprintf("order %d came as %+v", n, m)
	case n < l.next:
		l.repeats++
	default:
		l.next++
	}
}

// await waits for orders 0 to n-1, and returns how many came again.
func (l *ledger) await(r rig, n int) (repeats int) {
	r.Helper()
	rt.Eventually(r.T, "all orders have come", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.mistake != "" {
			r.Fatal(l.mistake)
		}
		repeats = l.repeats
		return l.next >= n
	})
	return repeats
}
