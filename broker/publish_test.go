package broker_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/url"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type headers = map[string]any

// queueOn declares a queue and a headers exchange of one name. The exchange
// routes the messages that have the header route=yes.
func queueOn(t *testing.T, b broker.Broker, q topology.Queue) string {
	t.Helper()
	name := rt.Name(t)
	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{
		Exchanges: map[string]topology.Exchange{name: {Type: topology.Headers}},
		Queues:    map[string]topology.Queue{name: q},
		Bindings:  map[string]topology.Binding{"b": {Exchange: name, Queue: name, Arguments: headers{"route": "yes"}}},
	}))
	return name
}

func TestMessageArrivesUnchangedInValue(t *testing.T) {
	type colour string
	b := rt.Dial(t, rt.URL(t))
	queue, at := queueOn(t, b, topology.Queue{}), time.Unix(1_800_000_000, 0)
	message := func() *broker.Message {
		return &broker.Message{
			RoutingKey: queue, ID: "id", Timestamp: at, CorrelationID: "c", Type: "t", ContentType: "ct", ContentEncoding: "ce",
			ReplyTo: "r", AppID: "a", Priority: 3, TTL: 30 * 24 * time.Hour, Body: []byte{0, 255},
			Headers: headers{
				"int": 1<<32 + 5, "uint": uint64(7), "duration": time.Second, "named": colour("red"), "strings": []string{"a", "b"},
				"nested": map[string]map[string]int{"a": {"b": -1}}, "i32": int32(3), "f": 1.5, "nil": nil, "bytes": []byte{1},
				"time": at, "decimal": broker.Decimal{Scale: 2, Value: 314}, "list": []any{headers{"ok": true}},
			},
		}
	}
	sent := message()
	rt.Must(t, b.Publish(t.Context(), sent))
	if !reflect.DeepEqual(sent, message()) {
		t.Errorf("Publish changed the message to %+v", sent)
	}
	want := message()
	want.Queue, want.Attempt = queue, 1
	for name, value := range (headers{
		"int": int64(1<<32 + 5), "uint": int64(7), "duration": int64(1e9), "named": "red", "strings": []any{"a", "b"},
		"nested": headers{"a": headers{"b": int64(-1)}},
	}) {
		want.Headers[name] = value
	}
	if got := rt.Take(t, b, queue, 1)[0]; !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %#v\nwant %#v", got, want)
	}
}

func TestDefaultsOfAMessage(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue := queueOn(t, b, topology.Queue{})
	rt.Must(t, broker.PublishJSON(t.Context(), b, broker.Message{RoutingKey: queue}, []int{1}))
	m := rt.Take(t, b, queue, 1)[0]
	if m.ID == "" || m.Timestamp.IsZero() || m.Transient || m.ContentType != "application/json" || string(m.Body) != "[1]" {
		t.Errorf("%+v", m)
	}
}

func TestABadMessageFailsAlone(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue, long := queueOn(t, b, topology.Queue{}), strings.Repeat("x", 256)
	full := queueOn(t, b, topology.Queue{Type: topology.Classic, MaxLength: 1})
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: full}))
	cycle := headers{}
	cycle["self"] = cycle
	with := func(h headers) *broker.Message { return &broker.Message{RoutingKey: queue, Headers: h} }
	bad := []struct {
		m    *broker.Message
		err  error
		says string
	}{
		{&broker.Message{Exchange: queue}, broker.ErrUnroutable, "no queue"},
		{&broker.Message{RoutingKey: "no.such.queue"}, broker.ErrUnroutable, "no queue"},
		{&broker.Message{Exchange: "no.such.exchange", AllowUnroutable: true}, broker.ErrUnroutable, "no.such.exchange"},
		{&broker.Message{RoutingKey: full}, broker.ErrRefused, "full"},
		{&broker.Message{RoutingKey: long}, broker.ErrInvalid, "RoutingKey is 256 bytes"},
		{&broker.Message{RoutingKey: queue, Type: long}, broker.ErrInvalid, "Type"},
		{&broker.Message{RoutingKey: queue, UserID: "somebody else"}, broker.ErrInvalid, "user_id"},
		{&broker.Message{RoutingKey: queue, Body: make([]byte, 16<<20+1)}, broker.ErrInvalid, "MaxBodySize"},
		{&broker.Message{RoutingKey: queue, TTL: -1}, broker.ErrInvalid, "TTL"},
		{with(headers{long: 1}), broker.ErrInvalid, "256 bytes"},
		{with(headers{"big": strings.Repeat("x", 128<<10)}), broker.ErrInvalid, "headers"},
		{with(headers{"nan": math.NaN()}), broker.ErrInvalid, `"nan"`},
		{with(headers{"huge": uint64(math.MaxUint64)}), broker.ErrInvalid, `"huge"`},
		{with(headers{"struct": struct{}{}}), broker.ErrInvalid, "unsupported type"},
		{with(headers{"many": make([]bool, 8193)}), broker.ErrInvalid, "elements"},
		{with(cycle), broker.ErrInvalid, "nested"},
		{with(headers{"CC": "other"}), broker.ErrInvalid, "CC"},
		{nil, broker.ErrInvalid, "nil"},
		{&broker.Message{Exchange: queue, Delay: time.Second}, broker.ErrInvalid, "waiting queue"},
		{&broker.Message{RoutingKey: queue, Delay: time.Second, TTL: time.Second}, broker.ErrInvalid, "Queue.TTL"},
		{&broker.Message{RoutingKey: queue, Delay: topology.MaxDelay + 1}, broker.ErrInvalid, "48 days"},
		{&broker.Message{RoutingKey: "no.such.queue", Delay: time.Second}, broker.ErrUnroutable, "no.such.queue"},
	}
	var batch []*broker.Message
	for i, b := range bad {
		batch = append(batch, b.m, &broker.Message{RoutingKey: queue, ID: strconv.Itoa(i)})
	}
	batch = append(batch, &broker.Message{Exchange: queue, AllowUnroutable: true})
	for i, err := range broker.Errors(b.Publish(t.Context(), batch...), len(batch)) {
		if i%2 == 1 || i/2 == len(bad) {
			rt.Must(t, err)
		} else if want := bad[i/2]; !errors.Is(err, want.err) || errors.Is(err, broker.ErrOutcomeUnknown) || !strings.Contains(fmt.Sprint(err), want.says) {
			t.Errorf("bad message %d: got %v, want %v that says %q", i/2, err, want.err, want.says)
		}
	}
	for i, m := range rt.Take(t, b, queue, len(bad)) {
		if m.ID != strconv.Itoa(i) {
			t.Fatalf("message %s arrived in place %d", m.ID, i)
		}
	}
	if s := b.Status(); s.Reconnects != 0 {
		t.Errorf("the connection was lost: %+v", s)
	}
}

// Returns carry no sequence number, so messages with one id are the hard case.
func TestEachReturnFindsItsMessage(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	name := queueOn(t, b, topology.Queue{Type: topology.Classic})
	var wg sync.WaitGroup
	for seed := range uint64(16) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 20 {
				batch := make([]*broker.Message, 1+random.IntN(20))
				for i := range batch {
					batch[i] = &broker.Message{
						Exchange: name, ID: []string{"", "a", "b"}[random.IntN(3)], Headers: headers{"route": []string{"yes", "no"}[random.IntN(2)]},
					}
				}
				for i, err := range broker.Errors(b.Publish(t.Context(), batch...), len(batch)) {
					if routed := batch[i].Headers["route"] == "yes"; routed && err != nil || !routed && !errors.Is(err, broker.ErrUnroutable) {
						t.Errorf("seed %d: routed=%v gave %v", seed, routed, err)
					}
				}
			}
		})
	}
	wg.Wait()
}

func TestADeletedExchangeFailsOnlyItsOwnMessages(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	doomed, other := queueOn(t, b, topology.Queue{}), queueOn(t, b, topology.Queue{})
	send := func(exchange string) error {
		return b.Publish(t.Context(), &broker.Message{Exchange: exchange, Headers: headers{"route": "yes"}})
	}
	rt.Must(t, send(doomed))
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for range 200 {
			if err := send(other); err != nil {
				t.Error(err)
			}
		}
	})
	rt.Must(t, rt.Plain(t, rt.URL(t)).ExchangeDelete(doomed, false, false))
	for range 2 {
		if err := send(doomed); !errors.Is(err, broker.ErrUnroutable) || errors.Is(err, broker.ErrOutcomeUnknown) {
			t.Error(err)
		}
	}
}

func TestABatchLargerThanThePipelineKeepsItsOrder(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue, batch := queueOn(t, b, topology.Queue{Type: topology.Classic}), make([]*broker.Message, 5000)
	for i := range batch {
		batch[i] = &broker.Message{RoutingKey: queue, ID: strconv.Itoa(i), Body: make([]byte, 1000)}
	}
	rt.Must(t, b.Publish(t.Context(), batch...))
	deliveries := make(chan *broker.Delivery, len(batch))
	_, err := b.Consume(t.Context(), queue, len(batch), func(d *broker.Delivery) { deliveries <- d })
	rt.Must(t, err)
	for i := range batch {
		if d := rt.Receive(t, deliveries); d.ID != strconv.Itoa(i) {
			t.Fatalf("message %s arrived in place %d", d.ID, i)
		}
	}
}

func TestPublishAfterTheEnd(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	m := &broker.Message{RoutingKey: queueOn(t, b, topology.Queue{})}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Publish(ctx, m); !errors.Is(err, context.Canceled) || errors.Is(err, broker.ErrOutcomeUnknown) {
		t.Errorf("with a cancelled context: %v", err)
	}
	rt.AwaitDepth(t, b, m.RoutingKey, 0)
	rt.Must(t, b.Close())
	if err := b.Publish(t.Context(), m); !errors.Is(err, broker.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// An errgroup cancels its context with the error of another call.
func TestAContextsCauseIsNotTakenForTheBrokersAnswer(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue := queueOn(t, b, topology.Queue{Type: topology.Classic})
	other := b.Publish(t.Context(), &broker.Message{Exchange: "no.such.exchange"})
	sent := 0
	for i := range 100 {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Duration(i)*3*time.Microsecond, other)
		if b.Publish(ctx, &broker.Message{RoutingKey: queue, Delay: time.Millisecond, AllowUnroutable: true}) == nil {
			sent++
		}
		cancel()
	}
	rt.Take(t, b, queue, sent)
}

func TestANameThatTheBrokerWouldMisreadIsRefused(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue := queueOn(t, b, topology.Queue{})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for _, name := range []string{"caf\xe9", queue + "\n"} {
		if err := b.Publish(ctx, &broker.Message{RoutingKey: name, Delay: time.Second}); !errors.Is(err, broker.ErrInvalid) {
			t.Errorf("a delay to %q: %v", name, err)
		}
		_, inspect := b.InspectQueue(ctx, name)
		_, consume := b.Consume(ctx, name, 1, func(*broker.Delivery) {})
		bind := b.Bind(ctx, topology.BindingSpec{Exchange: name, Queue: queue})
		for _, err := range []error{inspect, consume, bind, b.InspectExchange(ctx, name)} {
			if !strings.Contains(fmt.Sprint(err), "UTF-8") {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
	if err := b.Bind(ctx, topology.BindingSpec{Exchange: queue, Queue: queue, RoutingKey: "caf\xe9"}); !strings.Contains(fmt.Sprint(err), "UTF-8") {
		t.Errorf("a binding's key: %v", err)
	}
	if s := b.Status(); s.LastError != "" {
		t.Errorf("the connection was lost: %s", s.LastError)
	}
}

// The plugin's exchange stores such a message and returns it too.
func TestAReturnProvesNothingOfAMessageForTheDelayPlugin(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	err := b.Publish(t.Context(), &broker.Message{Exchange: queueOn(t, b, topology.Queue{}), Headers: headers{"x-delay": 5000}})
	if !errors.Is(err, broker.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "AllowUnroutable") {
		t.Error(err)
	}
}

// This rests on how the AMQP client uses its FrameSize; see Config.dial.
func TestALargeBodyIsNotGrownFrameByFrame(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	m := &broker.Message{RoutingKey: queueOn(t, b, plainQueue), Body: make([]byte, 4<<20)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(m.Body)
	rt.Must(t, b.Publish(t.Context(), m))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := rt.Take(t, b, m.RoutingKey, 1)[0]
	runtime.ReadMemStats(&after)
	if !bytes.Equal(got.Body, m.Body) {
		t.Error("the body was changed")
	}
	if times := float64(after.TotalAlloc-before.TotalAlloc) / float64(len(m.Body)); times > 5 {
		t.Errorf("receiving it allocated %.1f times its size", times)
	}
}

// stallingConn stops now and then for longer than a large body's direct write waits.
type stallingConn struct {
	net.Conn
	sincePause int
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if c.sincePause += len(p); c.sincePause > 12<<20 {
		c.sincePause = 0
		time.Sleep(300 * time.Millisecond)
	}
	return c.Conn.Write(p)
}

func TestBodiesOfEverySizeArriveWholeOverANetworkThatStalls(t *testing.T) {
	target, err := url.Parse(rt.URL(t))
	rt.Must(t, err)
	address := forward(t, "127.0.0.1:0", target.Host, func(server net.Conn) net.Conn { return &stallingConn{Conn: server} })
	b := rt.Dial(t, rt.URL(t), broker.Config{Addresses: []string{address}})
	queue := queueOn(t, b, plainQueue)
	const publishers, each, rounds = 4, 20, 3
	var wg sync.WaitGroup
	for seed := range byte(publishers) {
		wg.Go(func() {
			source := rand.NewChaCha8([32]byte{seed})
			msgs := make([]*broker.Message, each)
			for i := range msgs {
				body := make([]byte, rand.New(source).IntN(8<<i+1))
				_, _ = source.Read(body)
				msgs[i] = &broker.Message{RoutingKey: queue, Body: body, ID: fmt.Sprintf("%x", sha256.Sum256(body))}
			}
			for range rounds {
				if err := b.Publish(t.Context(), msgs...); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	deliveries := make(chan *broker.Delivery, publishers*each*rounds)
	_, err = b.Consume(t.Context(), queue, cap(deliveries), func(d *broker.Delivery) { deliveries <- d })
	rt.Must(t, err)
	for range cap(deliveries) {
		if d := rt.Receive(t, deliveries); d.ID != fmt.Sprintf("%x", sha256.Sum256(d.Body)) {
			t.Fatalf("a body of %d bytes was changed", len(d.Body))
		}
	}
}
