package broker_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func backlog(t *testing.T, b broker.Broker, kind topology.QueueType, n int) string {
	t.Helper()
	queue, batch := queueOn(t, b, topology.Queue{Type: kind}), make([]*broker.Message, n)
	for i := range batch {
		batch[i] = &broker.Message{RoutingKey: queue, ID: strconv.Itoa(i)}
	}
	rt.Must(t, b.Publish(t.Context(), batch...))
	return queue
}

func TestResizingNeitherRedeliversNorReorders(t *testing.T) {
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			const total = 10_000
			b := rt.Dial(t, rt.URL(t))
			queue, deliveries := backlog(t, b, kind, total), make(chan *broker.Delivery, 2*total)
			c, err := b.Consume(t.Context(), queue, 1, func(d *broker.Delivery) { deliveries <- d })
			rt.Must(t, err)
			random, windows := rand.New(rand.NewPCG(3, 4)), map[int]bool{}
			for i := range total {
				d := rt.Receive(t, deliveries)
				if d.ID != strconv.Itoa(i) || d.Redelivered {
					t.Fatalf("in place %d came message %s, redelivered=%v", i, d.ID, d.Redelivered)
				}
				if i%50 == 0 {
					c.Resize(1 + random.IntN(100))
				}
				windows[c.Window()] = true
				c.Settle(d.Tag, broker.Ack)
			}
			rt.Must(t, c.Close(t.Context()))
			rt.AwaitDepth(t, b, queue, 0)
			if len(windows) < 5 {
				t.Errorf("the window hardly changed: %v", windows)
			}
		})
	}
}

// One acknowledgement covers many tags, and must never cover one still in use.
func TestSettlingInAnyOrderSettlesJustThose(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	for seed := range uint64(5) {
		const total = 200
		queue, arrivals := backlog(t, b, topology.Classic, total), make(chan *broker.Delivery, total)
		c, err := b.Consume(t.Context(), queue, total, func(d *broker.Delivery) { arrivals <- d })
		rt.Must(t, err)
		var deliveries []*broker.Delivery
		for range total {
			deliveries = append(deliveries, rt.Receive(t, arrivals))
		}
		random, fate, count := rand.New(rand.NewPCG(seed, 0)), map[string]broker.Settlement{}, map[broker.Settlement]int{}
		for _, i := range random.Perm(total) {
			how := []broker.Settlement{0, broker.Reject, broker.Ack, broker.Ack, broker.Ack}[random.IntN(5)]
			if fate[deliveries[i].ID], count[how] = how, count[how]+1; how != 0 {
				c.Settle(deliveries[i].Tag, how)
				c.Settle(deliveries[i].Tag, broker.Ack) // the second does not count
			}
		}
		rt.Must(t, c.Close(t.Context()))
		for how, where := range map[broker.Settlement]string{0: queue, broker.Reject: queue + ".dlq"} {
			rt.AwaitDepth(t, b, where, count[how])
			for _, m := range rt.Take(t, b, where, count[how]) {
				if fate[m.ID] != how {
					t.Fatalf("seed %d: message %s, settled as %d, is in %s", seed, m.ID, fate[m.ID], where)
				}
			}
		}
	}
}

func TestAConsumerEndsWithItsQueue(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue := queueOn(t, b, topology.Queue{})
	c, err := b.Consume(t.Context(), queue, 1, func(*broker.Delivery) {})
	rt.Must(t, err)
	_, err = rt.Plain(t, rt.URL(t)).QueueDelete(queue, false, false, false)
	rt.Must(t, err)
	if rt.Receive(t, c.Done()); !errors.Is(c.Err(), topology.ErrNotFound) {
		t.Error(c.Err())
	}
	if _, err := b.Consume(t.Context(), queue, 1, func(*broker.Delivery) {}); !errors.Is(err, topology.ErrNotFound) {
		t.Error(err)
	}
}

func TestABrowserKeepsABurstOfAcknowledgementsAtClose(t *testing.T) {
	const total = 200
	b := rt.Dial(t, rt.URL(t))
	queue := backlog(t, b, topology.Quorum, total+1)
	browser, err := b.Browse(t.Context(), queue)
	rt.Must(t, err)
	var last *broker.Delivery
	for range total + 1 {
		last, err = browser.Next(t.Context())
		rt.Must(t, err)
	}
	for tag := range last.Tag {
		browser.Settle(tag, broker.Ack)
	}
	rt.Must(t, browser.Close(t.Context()))
	rt.AwaitDepth(t, b, queue, 1)
}

// A frame on a channel that has been closed ends the whole connection.
func TestSettlingWhileClosingKeepsTheConnection(t *testing.T) {
	const window = 30
	b := rt.Dial(t, rt.URL(t))
	queue := backlog(t, b, topology.Classic, 100*window)
	for range 100 {
		tags := make(chan uint64, 100*window)
		c, err := b.Consume(t.Context(), queue, window, func(d *broker.Delivery) { tags <- d.Tag })
		rt.Must(t, err)
		rt.Eventually(t, "the window is full", func() bool { return len(tags) == window })
		var wg sync.WaitGroup
		wg.Go(func() { _ = c.Close(t.Context()) })
		for range window {
			c.Settle(<-tags, broker.Ack)
			time.Sleep(50 * time.Microsecond)
		}
		wg.Wait()
	}
	if s := b.Status(); s.LastError != "" {
		t.Errorf("the connection was lost: %s", s.LastError)
	}
}

func TestAnAcknowledgementSparesWhatAFailedTakeLeftUnread(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue := backlog(t, b, topology.Classic, 10)
	browser, err := b.Browse(t.Context(), queue)
	rt.Must(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := browser.Take(ended, 5, time.Second); err == nil {
		t.Fatal("Take outlived its context")
	}
	rt.AwaitDepth(t, b, queue, 5)
	d, err := browser.Next(t.Context())
	rt.Must(t, err)
	browser.Settle(d.Tag, broker.Ack)
	rt.Must(t, browser.Close(t.Context()))
	rt.AwaitDepth(t, b, queue, 9)
}

func TestASuspendedConsumerKeepsWhatItHoldsAndTakesNoMore(t *testing.T) {
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			b := rt.Dial(t, rt.URL(t))
			queue, deliveries := backlog(t, b, kind, 10), make(chan *broker.Delivery, 20)
			c, err := b.Consume(t.Context(), queue, 2, func(d *broker.Delivery) { deliveries <- d })
			rt.Must(t, err)
			first, second := rt.Receive(t, deliveries), rt.Receive(t, deliveries)
			rt.Must(t, c.Suspend(t.Context()))
			rt.Must(t, c.Suspend(t.Context()))
			state, err := b.InspectQueue(t.Context(), queue)
			if want := map[topology.QueueType]int{topology.Quorum: 1}[kind]; err != nil || state.Consumers != want || c.Replaced() != 1 {
				t.Errorf("while suspended: %+v, %d replaced, error %v", state, c.Replaced(), err)
			}
			c.Settle(first.Tag, broker.Ack)
			rt.Must(t, c.Sync(t.Context()))
			if rt.AwaitDepth(t, b, queue, 8); c.Window() != 0 || len(deliveries) > 0 {
				t.Fatalf("the window is %d, and %d more arrived", c.Window(), len(deliveries))
			}
			c.Resize(3)
			if d := rt.Receive(t, deliveries); d.ID != "2" || d.Redelivered {
				t.Errorf("then came message %s, redelivered=%v", d.ID, d.Redelivered)
			}
			c.Settle(second.Tag, broker.Ack)
			rt.Eventually(t, "the first window is settled", func() bool { return c.Replaced() == 0 })
			rt.Must(t, c.Suspend(t.Context()))
			rt.Must(t, c.Close(t.Context()))
			rt.Receive(t, c.Done())
			rt.AwaitDepth(t, b, queue, 8)
		})
	}
}

func TestResizingKeepsAnAutoDeleteQueue(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	queue, deliveries := queueOn(t, b, topology.Queue{AutoDelete: new(true)}), make(chan *broker.Delivery, 3)
	c, err := b.Consume(t.Context(), queue, 1, func(d *broker.Delivery) { deliveries <- d })
	rt.Must(t, err)
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: queue, ID: "1"}, &broker.Message{RoutingKey: queue, ID: "2"}))
	rt.Receive(t, deliveries)
	c.Resize(2)
	if d := rt.Receive(t, deliveries); d.ID != "2" {
		t.Errorf("got message %s", d.ID)
	}
}
