package broker_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestDelaysAreNeverEarlyAndLongOnesHoldUpNothing(t *testing.T) {
	b := rt.Dial(t, rt.NewVHost(t).URL)
	const queue = "a.#.*" // someone else's, so the delay queues are made on first need
	rt.Must(t, b.DeclareQueue(t.Context(), topology.QueueSpec{Name: queue, Durable: true}))
	type arrival struct {
		*broker.Delivery
		at time.Time
	}
	arrivals := make(chan arrival, 100)
	_, err := b.Consume(t.Context(), queue, 100, func(d *broker.Delivery) { arrivals <- arrival{d, time.Now()} })
	rt.Must(t, err)

	random := rand.New(rand.NewPCG(1, 2))
	batch := []*broker.Message{{RoutingKey: queue, Delay: 30 * 24 * time.Hour}}
	for i := range 50 {
		d := time.Duration(1 + random.Int64N(int64(4*time.Second)))
		batch = append(batch, &broker.Message{RoutingKey: queue, Delay: d, Priority: uint8(i % 10), Headers: headers{"delay": d, "priority": uint8(i % 10)}})
	}
	start := time.Now()
	rt.Must(t, b.Publish(t.Context(), batch...))
	for range 50 {
		a := rt.Receive(t, arrivals)
		if d := time.Duration(a.Headers["delay"].(int64)); a.at.Sub(start) < d {
			t.Errorf("a delay of %v ended after %v", d, a.at.Sub(start))
		}
		if a.Exchange != "" || a.RoutingKey != queue || a.Priority != a.Headers["priority"] || len(a.Headers) != 2 {
			t.Errorf("the wait left its marks: %+v", a.Message)
		}
	}
	rung, _ := ladder.Route(queue, batch[0].Delay)
	rt.AwaitDepth(t, b, rung, 1)
}

func TestADeletedDelayQueueIsMadeAgain(t *testing.T) {
	url := rt.NewVHost(t).URL
	b := rt.Dial(t, url)
	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: map[string]topology.Queue{"q": {}}}))
	m := &broker.Message{RoutingKey: "q", Delay: time.Millisecond}
	rung, _ := ladder.Route("q", m.Delay)
	for range 2 {
		rt.Must(t, b.Publish(t.Context(), m))
		rt.Take(t, b, "q", 1)
		_, err := rt.Plain(t, url).QueueDelete(rung, false, false, false)
		rt.Must(t, err)
	}
}

func TestRetryHeadersMeanTheSameAsBytes(t *testing.T) {
	b, queue := rt.Dial(t, rt.URL(t)), rt.Name(t)
	rt.Must(t, b.DeclareQueue(t.Context(), topology.QueueSpec{Name: queue, Durable: true}))
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: queue, Headers: headers{
		broker.HeaderOriginalQueue: []byte(queue), broker.HeaderOriginalExchange: []byte("orders"),
		broker.HeaderOriginalRoutingKey: []byte("order.placed"), broker.HeaderAttempt: 3,
	}}))
	if m := rt.Take(t, b, queue, 1)[0]; m.Exchange != "orders" || m.RoutingKey != "order.placed" || m.Attempt != 3 || len(m.Headers) > 0 {
		t.Errorf("it arrived as %+v", m)
	}
}

func TestOnlyNewQuorumQueuesAreWaitedForAndOnlyOnce(t *testing.T) {
	t.Parallel()
	const saveTime = time.Second
	b, err := broker.Dial(t.Context(), rt.NewVHost(t).URL, broker.Config{Logger: rt.Logger(t)}) // not disposable
	rt.Must(t, err)
	defer b.Close()
	config := topology.Config{Queues: map[string]topology.Queue{"work": {}}}
	start := time.Now()
	rt.Must(t, topology.Declare(t.Context(), b, config))
	if took := time.Since(start); took < saveTime || took > 20*saveTime { // it made 29
		t.Errorf("declaring took %v", took)
	}

	// A wait would make every attempt slow, and a busy machine only some.
	rt.Eventually(t, "what exists, and a classic queue, are declared with no wait", func() bool {
		start := time.Now()
		config.Queues[start.String()] = topology.Queue{Type: topology.Classic, Delays: new(false), DeadLetter: new(false)}
		rt.Must(t, topology.Declare(t.Context(), b, config))
		return time.Since(start) < saveTime
	})
}
