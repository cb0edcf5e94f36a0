package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// countedConn counts its reads, and so bounds the round trips.
type countedConn struct {
	net.Conn
	reads *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	defer c.reads.Add(1)
	return c.Conn.Read(p)
}

func TestDeclaringAgainTakesFewRoundTripsAndStillMakesBindings(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	c := topology.Config{
		Exchanges: map[string]topology.Exchange{"events": {}},
		Queues:    map[string]topology.Queue{}, Bindings: map[string]topology.Binding{},
	}
	for i := range 50 {
		c.Queues[fmt.Sprint("q", i)] = plainQueue
	}
	c.Queues["own"] = topology.Queue{Type: topology.Classic, Exclusive: new(true), Delays: new(false)}
	admin := rt.Dial(t, v.URL)
	rt.Must(t, topology.Declare(t.Context(), admin, c))
	rt.Must(t, admin.DeleteQueue(t.Context(), "own"))

	target, err := url.Parse(v.URL)
	rt.Must(t, err)
	var answers atomic.Int64
	address := forward(t, "127.0.0.1:0", target.Host, func(server net.Conn) net.Conn { return countedConn{server, &answers} })
	b := rt.Dial(t, v.URL, broker.Config{Addresses: []string{address}})
	c.Bindings["new"] = topology.Binding{Exchange: "events", Queue: "own", RoutingKey: "key"}
	answers.Store(0)
	rt.Must(t, topology.Declare(t.Context(), b, c))
	if n := answers.Load(); n > 12 {
		t.Errorf("the broker answered %d times", n)
	}
	rt.Must(t, b.Publish(t.Context(), &broker.Message{Exchange: "events", RoutingKey: "key"}))

	// A difference is still reported in full, and nothing is made meanwhile.
	changed := plainQueue
	changed.MaxLength = 5
	c.Queues["q25"], c.Bindings["later"] = changed, topology.Binding{Exchange: "events", Queue: "q0", RoutingKey: "later"}
	if _, ok := errors.AsType[*topology.ConflictError](topology.Declare(t.Context(), b, c)); !ok {
		t.Error("no conflict was reported")
	}
	if err := b.Publish(t.Context(), &broker.Message{Exchange: "events", RoutingKey: "later"}); !errors.Is(err, broker.ErrUnroutable) {
		t.Errorf("a binding was made in spite of the conflict: %v", err)
	}
}

func TestARefusalAmongPipelinedCommandsKeepsTheConnection(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	p := &topology.Plan{}
	for i := range 100 {
		p.Exchanges = append(p.Exchanges, topology.ExchangeSpec{Name: fmt.Sprint("no.such.exchange.", i), External: true})
	}
	for range 200 {
		if err := b.Redeclare(t.Context(), p); !errors.Is(err, topology.ErrNotFound) {
			t.Fatal(err)
		}
	}
	if s := b.Status(); s.LastError != "" {
		t.Error(s.LastError)
	}
}

func TestChecksMadeAtOnceEachGetTheirOwnAnswer(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	ctx, cancel := context.WithTimeout(t.Context(), rt.Patience)
	defer cancel()
	var wg sync.WaitGroup
	for i := range 150 {
		wg.Go(func() {
			exchange, want := "amq.topic", error(nil)
			if i%50 == 7 {
				exchange, want = "no.such.exchange", broker.ErrUnroutable
			}
			if err := b.CheckPublish(ctx, exchange, "key"); !errors.Is(err, want) {
				t.Errorf("%s: %v", exchange, err)
			}
		})
	}
	wg.Wait()
}
