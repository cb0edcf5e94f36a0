// Package warrentest tests services that are built on Warren.
//
// [Run] gives a test a [Broker]: in memory, where retries and delays take no real
// time, or on RabbitMQ. [Broker.Start] starts the service's router, [Broker.Send]
// publishes and waits until all is settled, and methods such as
// [Broker.DeadLettered] show what happened. [Handle] runs one handler by itself.
package warrentest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/topology"
)

// Broker is a [broker.Broker] that records what passes through it, and is closed
// when its test ends. Give it to the service in place of a connection. Methods
// that return no error fail the test, so call them from the test's goroutine.
// They name queues by name, not by id.
type Broker struct {
	// Timeout bounds [Broker.Start] and [Broker.Wait]. The default is a minute.
	// Inside synctest, the time that retries and delays wait is not counted.
	Timeout time.Duration

	connection
	t         testing.TB
	config    broker.Config
	publisher broker.Publisher // publish, wrapped in middleware
	bubbled   bool             // inside synctest
	remote    bool

	mu         sync.Mutex
	changed    chan struct{} // closed at the next event
	routers    []*warren.Router
	queues     map[string]topology.QueueSpec
	consumers  map[*consumer]bool
	background map[*func(context.Context) error]bool // see WaitAlsoFor
	publishing int
	delayed    delayed
	probes     map[string]chan struct{} // told of each arrival, by id
	rejectedAt time.Time
	failures   []error        // for the next publishes
	repeats    map[string]int // by queue
	records    map[shelf][]*broker.Message
}

type connection interface {
	broker.Broker
	Close() error
}

// Memory is the url that has [Run] use a broker in memory. It is empty, so an
// unset variable means the same.
const Memory = ""

// Run calls test with a broker. If url is [Memory], it is that of [New] and test
// runs inside [synctest.Test], on a fake clock. Otherwise it is that of [Dial].
func Run(t *testing.T, url string, test func(*testing.T, *Broker), opts ...broker.Option) {
	t.Helper()
	if url == Memory {
		synctest.Test(t, func(t *testing.T) { test(t, New(t, opts...)) })
	} else {
		test(t, Dial(t, url, opts...))
	}
}

// New returns a broker in memory. Outside synctest it keeps real time, which
// suits a test that also uses a database or the network.
func New(t testing.TB, opts ...broker.Option) *Broker {
	b := newBroker(t, opts)
	b.open(memory.New(b.config))
	return b
}

// Dial returns a broker that is backed by the RabbitMQ at url. It deletes
// nothing there: what a test leaves in a queue, the next one finds.
func Dial(t testing.TB, url string, opts ...broker.Option) *Broker {
	t.Helper()
	b := newBroker(t, opts)
	if b.remote = true; b.bubbled {
		t.Fatalf("warrentest: RabbitMQ keeps real time, so Dial cannot be used inside synctest")
	}
	conn, err := broker.Dial(t.Context(), url, b.config)
	b.must(err)
	b.open(conn)
	return b
}

func newBroker(t testing.TB, opts []broker.Option) *Broker {
	b := &Broker{
		Timeout: time.Minute, t: t, bubbled: inBubble(), changed: make(chan struct{}),
		queues: map[string]topology.QueueSpec{}, consumers: map[*consumer]bool{},
		background: map[*func(context.Context) error]bool{},
		delayed:    delayed{}, probes: map[string]chan struct{}{},
		repeats: map[string]int{}, records: map[shelf][]*broker.Message{},
	}
	b.config, b.publisher = brokerkit.Apply(broker.PublisherFunc(b.publish), opts...)
	return b
}

func (b *Broker) open(c connection) {
	b.connection = c
	b.t.Cleanup(func() { _ = c.Close() }) // it never fails
}

func inBubble() (inside bool) {
	defer func() { inside = recover() == nil }()
	synctest.Wait() // panics outside
	return
}

// Start runs r, which must have been made with b, and returns once it is ready.
// It is drained when the test ends, or sooner by calling stop. An error from Run
// fails the test.
func (b *Broker) Start(r *warren.Router) (stop func()) {
	b.t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(b.t.Context()))
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		err = r.Run(ctx)
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		if <-done; err != nil {
			b.t.Errorf("warrentest: the router failed: %v", err)
		}
	})
	b.t.Cleanup(stop)
	select {
	case <-r.Ready():
	case <-done:
		early := err
		err = nil
		b.t.Fatalf("warrentest: the router did not start: %v", early)
	case <-time.After(b.Timeout):
		b.t.Fatalf("warrentest: the router was not ready within %v", b.Timeout)
	}
	b.update(func() { b.routers = append(b.routers, r) })
	return stop
}

// Send publishes msgs as another service would, and then calls [Broker.Wait].
func (b *Broker) Send(msgs ...*broker.Message) {
	b.t.Helper()
	b.send(func(ctx context.Context) error { return b.Publish(ctx, msgs...) })
}

// SendJSON is [Broker.Send] for one message with v as its body.
func (b *Broker) SendJSON(exchange, routingKey string, v any) {
	b.t.Helper()
	b.send(func(ctx context.Context) error {
		return broker.PublishJSON(ctx, b, broker.Message{Exchange: exchange, RoutingKey: routingKey}, v)
	})
}

// fromTest marks the context of a publish that is not the service's.
type fromTest struct{}

func (b *Broker) send(publish func(context.Context) error) {
	b.t.Helper()
	ctx, cancel := b.context()
	defer cancel()
	b.must(publish(context.WithValue(ctx, fromTest{}, true)))
	b.Wait()
}

// context bounds a call to the broker, which may be made from a cleanup function.
func (b *Broker) context() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(b.t.Context()), b.Timeout)
}

// DeclareQueue implements [topology.Declarer].
func (b *Broker) DeclareQueue(ctx context.Context, q topology.QueueSpec) error {
	err := b.connection.DeclareQueue(ctx, q)
	if err == nil {
		b.locked(func() { b.queues[q.Name] = q })
	}
	return err
}

func (b *Broker) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// update makes a change that [Broker.Wait] must know of.
func (b *Broker) update(change func()) {
	b.locked(func() {
		change()
		close(b.changed)
		b.changed = make(chan struct{})
	})
}

func (b *Broker) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("warrentest: %v", err)
	}
}
