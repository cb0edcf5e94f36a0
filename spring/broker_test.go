package spring_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

type order struct {
	Name string `json:"name"`
}

// service is the one of testdata/yaml, on a virtual host of its own.
type service struct {
	*spring.Config
	t     testing.TB
	vhost *rabbittest.VHost
	conn  *broker.Conn
}

func newService(t testing.TB, opts ...broker.Option) *service {
	s := &service{t: t, vhost: rabbittest.NewVHost(t)}
	s.Config = load(t, "testdata/yaml", spring.Property("spring.rabbitmq.addresses", s.vhost.URL))
	var err error
	s.conn, err = s.Dial(t.Context(), opts...)
	must(t, err)
	t.Cleanup(func() { _ = s.conn.Close() })
	return s
}

func (s *service) run(h warren.Handler) (stop func() error) {
	r := s.NewRouter(s.conn, warren.Logger(rabbittest.Logger(s.t)))
	r.Handle("new-orders", h)
	return rabbittest.Run(s.t, r)
}

// peer runs a command of testdata/peer.py.
func (s *service) peer(args ...string) []byte {
	s.t.Helper()
	return rabbittest.Pika(s.t, "testdata/peer.py", append([]string{s.vhost.URL}, args...)...)()
}

type peerMessage struct {
	ID, CorrelationID, Content string
	Persistent                 bool
	Headers                    map[string]any
	Names                      []string
}

func (s *service) peerReads(queue string) (m peerMessage) {
	s.t.Helper()
	must(s.t, json.Unmarshal(s.peer("read", queue), &m))
	return m
}

// declared lists the virtual host's objects as the broker reports them.
func (s *service) declared() []string {
	var definitions map[string]json.RawMessage
	must(s.t, json.Unmarshal(s.vhost.Do("GET", "definitions/"+s.vhost.Name, nil), &definitions))
	var lines []string
	for _, kind := range []string{"exchanges", "queues", "bindings"} {
		var list []map[string]any
		must(s.t, json.Unmarshal(definitions[kind], &list))
		for _, object := range list {
			lines = append(lines, fmt.Sprint(kind, object))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestEitherSideMayDeclareFirst(t *testing.T) {
	t.Parallel()
	goFirst, javaFirst, oldJava := newService(t), newService(t), newService(t)
	must(t, topology.Declare(t.Context(), goFirst.conn, goFirst.Topology))
	javaFirst.peer("declare", "new")
	same(t, len(goFirst.declared()), 10)
	same(t, goFirst.declared(), javaFirst.declared())

	goFirst.peer("declare", "new")
	must(t, topology.Declare(t.Context(), javaFirst.conn, javaFirst.Topology))
	oldJava.peer("declare", "old")
	must(t, topology.Declare(t.Context(), oldJava.conn, oldJava.Topology))
}

func TestMessagesFromJava(t *testing.T) {
	t.Parallel()
	s := newService(t)
	seen := make(chan [2]string, 100)
	stop := s.run(warren.JSON(func(ctx context.Context, o order) error {
		m := warren.MessageFrom(ctx)
		same(t, []any{spring.TypeID(m), middleware.CorrelationID(ctx), middleware.InfoFrom(ctx)["spring-application-name"], len(m.Headers)},
			[]any{"com.acme.Order", "from-java", "shop", 3})
		if seen <- [2]string{o.Name, m.ID}; o.Name == "bad" {
			return fmt.Errorf("charging: %w", errors.New("no card"))
		}
		return nil
	}))
	s.peer("send")

	want := []string{"a", "bad", "bad", "bad", "c", "d", "deflate", "e", "f", "gzip", "plain é", "zip"}
	var names []string
	ids := map[string]bool{}
	for range want {
		call := rabbittest.Receive(t, seen)
		names, ids[call[1]] = append(names, call[0]), true
	}
	slices.Sort(names)
	same(t, names, want)
	same(t, len(ids), 6+1) // one for each part, and none for the rest

	dead := s.peerReads("billing.orders.dead")
	same(t, []any{dead.Names, dead.ID, dead.CorrelationID, dead.Persistent}, []any{[]string{"bad"}, "batch#1", "from-java", true})
	for name, want := range map[string]any{
		"x-exception-message": "charging: no card", "x-exception-root-cause-message": "no card",
		"x-original-exchange": "shop.orders", "x-original-routingKey": "order.new", "x-original-queue": "billing.orders",
		"x-dead-letter-exchange": "shop.dlx", "x-dead-letter-queue": "billing.orders.dead",
		"__TypeId__": "com.acme.Order", "correlation-id": "from-java", "springBatchFormat": nil, "amqp_batchSize": nil,
	} {
		same(t, dead.Headers[name], want)
	}
	mentions(t, dead.Headers["x-exception-stacktrace"], "Caused by")
	mentions(t, dead.Headers["x-recover-time"], ":")
	must(t, stop())
	same(t, len(seen), 0)
	rabbittest.AwaitDepth(t, s.conn, "billing.orders", 0)
}

func TestMessagesToJava(t *testing.T) {
	t.Parallel()
	s := newService(t, broker.Use(spring.Pack(spring.Packing{})))
	must(t, topology.Declare(t.Context(), s.conn, s.Topology))
	for _, names := range [][]string{{"alone é"}, {"a", "b", "c"}} {
		var msgs []*broker.Message
		for _, name := range names {
			m, err := spring.JSONMessage("shop.orders", "order.new", "com.acme.Order", order{name})
			must(t, err)
			msgs = append(msgs, m)
		}
		must(t, s.conn.Publish(middleware.WithCorrelationID(t.Context(), "from-go"), msgs...))

		got := s.peerReads("billing.orders")
		same(t, []any{got.Names, got.Content, got.Persistent}, []any{names, "application/json UTF-8", true})
		same(t, []any{got.CorrelationID, got.Headers["correlation-id"], got.Headers["__TypeId__"]}, []any{"from-go", "from-go", "com.acme.Order"})
		mentions(t, got.Headers["info"], "source:billing spring-application-name:billing")
	}
}

func TestJavasRequeueCommand(t *testing.T) {
	t.Parallel()
	s := newService(t)
	seen := make(chan *warren.Message, 1)
	s.run(warren.HandlerFunc(func(_ context.Context, m *warren.Message) error { seen <- m; return nil }))
	s.peer("dead_letter")
	m := rabbittest.Receive(t, seen)
	same(t, []any{string(m.Body), m.Headers["x-requeue-count"]}, []any{`{"name": "revived"}`, int32(1)})
}

func TestAnUnreadableMessageIsDeadLetteredAsItCame(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.run(warren.HandlerFunc(func(context.Context, *warren.Message) error { t.Error("the handler ran"); return nil }))
	for cause, m := range map[string]*broker.Message{
		"part 1 claims 9 bytes": packed([]byte{0, 0, 0, 1, 'a', 0, 0, 0, 9}),
		"reading the gzip body": {ContentEncoding: "gzip", Body: []byte("plain")},
	} {
		m.RoutingKey = "billing.orders"
		must(t, s.conn.Publish(t.Context(), m))
		dead := rabbittest.Take(t, s.conn, "billing.orders.dead", 1)[0]
		same(t, []any{dead.Body, dead.ContentEncoding, dead.Headers["springBatchFormat"]}, []any{m.Body, m.ContentEncoding, m.Headers["springBatchFormat"]})
		mentions(t, dead.Headers[broker.HeaderException], cause)
	}
}

func TestOnlyFailedPartsAreRetried(t *testing.T) {
	t.Parallel()
	url, name := rabbittest.URL(t), rabbittest.Name(t)
	b := rabbittest.Dial(t, url, broker.Use(spring.Pack(spring.Packing{})), broker.Use(middleware.Outgoing()...))
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{name: {}}}, warren.Logger(rabbittest.Logger(t)))
	r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 2, Initial: 1})...)
	var mu sync.Mutex
	calls := map[string][]string{} // the ids seen, by body
	r.HandleFunc(name, func(_ context.Context, m *warren.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if calls[string(m.Body)] = append(calls[string(m.Body)], m.ID); string(m.Body) == "7" {
			return errors.New("no")
		}
		return nil
	}, warren.Unpack(spring.Split))
	stop := rabbittest.Run(t, r)

	msgs := make([]*broker.Message, 250)
	for i := range msgs {
		msgs[i] = &broker.Message{RoutingKey: name, Body: fmt.Append(nil, i)}
	}
	msgs[120].RoutingKey, msgs[121].RoutingKey = name+".missing", name+".missing"
	for i, err := range broker.Errors(b.Publish(t.Context(), msgs...), len(msgs)) {
		if lost := i == 120 || i == 121; errors.Is(err, broker.ErrUnroutable) != lost || !lost && err != nil {
			t.Errorf("message %d: %v", i, err)
		}
	}
	dead := rabbittest.Take(t, b, name+".dlq", 1)[0]
	rabbittest.Eventually(t, "all are handled", func() bool { mu.Lock(); defer mu.Unlock(); return len(calls) == 248 })
	must(t, stop())
	same(t, calls["7"], []string{dead.ID, dead.ID})
	mentions(t, dead.ID, "#7")
	for body, ids := range calls {
		if body != "7" && len(ids) != 1 {
			t.Errorf("message %s was handled %d times", body, len(ids))
		}
	}
	rabbittest.AwaitDepth(t, b, name, 0)
}

func TestAPackIsAcknowledgedOnlyOnceAllPartsHaveSettled(t *testing.T) {
	t.Parallel()
	s := newService(t, broker.Use(spring.Pack(spring.Packing{})))
	s.Listener.Concurrency = 1
	seen, first := make(chan string, 10), true
	consumer := rabbittest.Dial(t, s.vhost.URL)
	r := s.NewRouter(consumer, warren.Logger(rabbittest.Logger(t)), warren.DrainTimeout(1))
	r.HandleFunc("new-orders", func(ctx context.Context, m *warren.Message) error {
		if seen <- m.ID; !first {
			<-ctx.Done()
		}
		first = false
		return ctx.Err()
	})
	stop := rabbittest.Run(t, r)
	m := &broker.Message{RoutingKey: "billing.orders"}
	must(t, s.conn.Publish(t.Context(), m, m, m))
	ids := []string{rabbittest.Receive(t, seen), rabbittest.Receive(t, seen)}
	must(t, consumer.Close())
	_ = stop() // it lost its broker

	s.run(warren.HandlerFunc(func(_ context.Context, m *warren.Message) error { seen <- m.ID; return nil }))
	same(t, []string{rabbittest.Receive(t, seen), rabbittest.Receive(t, seen)}, ids)
	mentions(t, rabbittest.Receive(t, seen), "#2")
}

// BenchmarkPublishToHandler sends 256-byte messages through a quorum queue.
func BenchmarkPublishToHandler(b *testing.B) {
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint("packs of ", size), func(b *testing.B) {
			name := rabbittest.Name(b)
			conn := rabbittest.Dial(b, rabbittest.URL(b), broker.Use(spring.Pack(spring.Packing{MaxMessages: size})), broker.Use(middleware.Outgoing()...))
			r := warren.NewRouter(conn, topology.Config{Queues: map[string]topology.Queue{name: {}}}, warren.Logger(slog.New(slog.DiscardHandler)))
			r.Use(middleware.Standard()...)
			left, done := b.N, make(chan struct{})
			r.HandleFunc(name, func(context.Context, *warren.Message) error {
				if left--; left == 0 {
					close(done)
				}
				return nil
			}, warren.Unpack(spring.Split))
			rabbittest.Run(b, r)
			msgs := slices.Repeat([]*broker.Message{{RoutingKey: name, Body: make([]byte, 256)}}, b.N)
			b.ResetTimer()
			for call := range slices.Chunk(msgs, 1000) {
				must(b, conn.Publish(b.Context(), call...))
			}
			rabbittest.Receive(b, done)
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
}

// The setting is the default from RabbitMQ 4.3 on.
func TestARefusedDeclarationGetsAClearError(t *testing.T) {
	t.Parallel()
	node := rabbittest.Node(t, &servers.RabbitMQ{Config: "deprecated_features.permit.transient_nonexcl_queues = false"})
	b := rabbittest.Dial(t, node.URL())
	for setting, want := range map[string][]string{
		"queues.q.name: fleeting":                   {`queue "fleeting"`, "durable"},
		"exchanges.e: {name: later, delayed: true}": {`exchange "later"`, "x-delayed-message"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), rabbittest.Patience)
		err := topology.Declare(ctx, b, loadYAML(t, autoConfig(setting)).Topology)
		cancel()
		t.Log(err)
		mentions(t, err, want[0])
		mentions(t, err, want[1])
	}
}
