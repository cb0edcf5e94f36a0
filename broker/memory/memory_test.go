package memory_test

// What only the memory broker does, or what would take RabbitMQ minutes to show.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestRefusesByNameWhatItLacks(t *testing.T) {
	inMemory(t, func(r rig) {
		ctx := r.Context()
		for name, err := range map[string]error{
			"x-consistent-hash":    r.DeclareExchange(ctx, topology.ExchangeSpec{Name: "e", Type: "x-consistent-hash"}),
			"x-delayed-message":    topology.Declare(ctx, r, topology.Config{Exchanges: map[string]topology.Exchange{"e": {Delayed: new(true)}}}),
			"stream":               r.DeclareQueue(ctx, queueSpec("q", "stream", nil)),
			"x-delayed-retry-type": r.DeclareQueue(ctx, queueSpec("q", topology.Quorum, table{"x-delayed-retry-type": "all"})),
		} {
			if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), name) {
				r.Errorf("%s: got %v", name, err)
			}
		}
	})
}

func TestDelaysAreExact(t *testing.T) {
	inMemory(t, func(r rig) {
		q, start := r.queue(topology.Quorum, nil), time.Now()
		s, delays := r.subscribe(q, 10), []time.Duration{time.Nanosecond, time.Second, time.Second, topology.MaxDelay}
		for _, i := range []int{3, 1, 0, 2} {
			r.publish(&broker.Message{RoutingKey: q, ID: strconv.Itoa(i), Delay: delays[i]})
		}
		for i, delay := range delays {
			r.equal([]any{(<-s.deliveries).ID, time.Since(start)}, []any{strconv.Itoa(i), delay})
		}
	})
}

func TestDelayQueuesWorkWhenAddressedDirectly(t *testing.T) {
	inMemory(t, func(r rig) {
		r.must(topology.Declare(r.Context(), r, topology.Config{Queues: map[string]topology.Queue{"q": {}}}))
		m, start, delay := &broker.Message{}, time.Now(), 1234567*topology.DelayStep
		m.Exchange, m.RoutingKey = ladder.Route("q", delay)
		r.publish(m)
		<-r.subscribe("q", 1).deliveries
		r.equal(time.Since(start), delay)
	})
}

func TestDelayedMessagesWaitForAFullQueue(t *testing.T) {
	inMemory(t, func(r rig) {
		full, other := r.queue(topology.Classic, table{"x-max-length": 1, "x-overflow": "reject-publish"}), r.queue(topology.Classic, nil)
		for i := range 100 {
			r.publish(&broker.Message{RoutingKey: full, ID: strconv.Itoa(i), Delay: time.Second})
		}
		r.publish(&broker.Message{RoutingKey: other, ID: "a", Delay: time.Second})
		r.holds(other, "a")
		r.depth(full, 1)
		for i, m := range rabbittest.Take(r.T, r, full, 100) {
			r.equal(m.ID, strconv.Itoa(i))
		}
	})
}

func TestDelayedMessageWaitsForADeletedQueue(t *testing.T) {
	inMemory(t, func(r rig) {
		q := topology.QueueSpec{Name: "q", AutoDelete: true}
		r.must(r.DeclareQueue(r.Context(), q))
		r.publish(&broker.Message{RoutingKey: "q", ID: "a", Delay: time.Second})
		r.subscribe("q", 1).close()
		time.Sleep(time.Hour)
		r.must(r.DeclareQueue(r.Context(), q))
		r.holds("q", "a")
	})
}

func TestAtLeastOnceDeadLettersWaitForTheirRoute(t *testing.T) {
	inMemory(t, func(r rig) {
		exchange := r.exchange(topology.Fanout, nil)
		q := r.queue(topology.Quorum, table{
			"x-message-ttl": 0, "x-max-length": 2, "x-overflow": "reject-publish",
			"x-dead-letter-exchange": exchange, "x-dead-letter-strategy": "at-least-once",
		})
		r.put(q, "abc")
		r.depth(q, 0)
		r.is(r.Publish(r.Context(), &broker.Message{RoutingKey: q}), broker.ErrRefused) // they still take up room

		small := r.queue(topology.Classic, table{"x-max-length": 1, "x-overflow": "reject-publish"})
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: small}))
		roomy := r.bound(exchange, "", nil)
		r.equal(len(rabbittest.Take(r.T, r, small, 3)), 3)
		r.holds(roomy, "bc") // once each, however often the small one was tried
		r.put(q, "d")
	})
}

func TestConsumerTimeout(t *testing.T) {
	inMemory(t, func(r rig) {
		q, start := r.queue(topology.Quorum, table{"x-consumer-timeout": 60_000}), time.Now()
		s := r.subscribe(q, 2)
		r.put(q, "a")
		time.Sleep(30 * time.Second)
		r.put(q, "b")
		s.settle(broker.Ack, s.gets("ab")[0])
		<-s.Done()
		r.equal([]any{time.Since(start), strings.Contains(s.Err().Error(), "x-consumer-timeout")}, []any{90 * time.Second, true})
		r.holds(q, "b")
	})
}

// Consumers come and go while they acknowledge, requeue and reject at random.
func TestEveryMessageEndsInOnePlace(t *testing.T) {
	for _, kind := range []topology.QueueType{topology.Classic, topology.Quorum} {
		inMemory(t, func(r rig) {
			const total = 2000
			q, dead := r.deadLettering(kind, table{"x-message-ttl": 300})
			var mu sync.Mutex
			ends := map[string]int{}
			var wg sync.WaitGroup
			for seed := range uint64(4) {
				wg.Go(func() {
					random := rand.New(rand.NewPCG(seed, 0))
					for range 100 {
						s := r.subscribe(q, 1+random.IntN(10))
						for range 20 {
							time.Sleep(time.Millisecond)
							if len(s.deliveries) == 0 {
								continue
							}
							d, how := <-s.deliveries, broker.Settlement(1+random.IntN(3))
							if s.Settle(d.Tag, how); how == broker.Ack {
								mu.Lock()
								ends[d.ID]++
								mu.Unlock()
							}
						}
						s.close()
					}
				})
			}
			for i := range total {
				r.publish(&broker.Message{RoutingKey: q, Priority: uint8(i % 8), Delay: time.Duration(i) * time.Millisecond / 8})
			}
			wg.Wait()
			r.depth(q, 0)
			r.depth(dead, total-len(ends))
			for _, m := range rabbittest.Take(r.T, r, dead, total-len(ends)) {
				ends[m.ID]++
			}
			for id, n := range ends {
				if n != 1 {
					r.Fatalf("%s: %s ended %d times", kind, id, n)
				}
			}
		})
	}
}

// BenchmarkBacklog fills a queue and then requeues and acknowledges each message.
// The time for one should hardly grow with the backlog.
func BenchmarkBacklog(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			ctx, m := context.Background(), memory.New()
			defer m.Close()
			rabbittest.Must(b, m.DeclareQueue(ctx, queueSpec("q", topology.Classic, nil)))
			deliveries := make(chan *broker.Delivery, 64)
			for b.Loop() {
				for range n {
					rabbittest.Must(b, m.Publish(ctx, &broker.Message{RoutingKey: "q", Body: make([]byte, 100)}))
				}
				c, err := m.Consume(ctx, "q", cap(deliveries), func(d *broker.Delivery) { deliveries <- d })
				rabbittest.Must(b, err)
				for range 2 * n {
					if d := <-deliveries; d.Redelivered {
						c.Settle(d.Tag, broker.Ack)
					} else {
						c.Settle(d.Tag, broker.Requeue)
					}
				}
				rabbittest.Must(b, c.Close(ctx))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/message")
		})
	}
}
