package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

// lab is the broker under test.
type lab struct {
	ctx context.Context
	url string
}

// workload is what each client is given to do.
type workload struct {
	kind     topology.QueueType
	queues   int
	messages int
	size     int
	handler  time.Duration
	workers  int // handlers at once on each queue, or publishing goroutines
	batch    int // messages in each publish

	partitions int
}

func (w workload) count() int { return max(int(float64(w.messages)**scale), 2) }

func (w workload) body() []byte {
	body := make([]byte, w.size)
	_, _ = rand.Read(body)
	return body
}

// queues are fresh for each turn, and declared alike for every client.
type queues struct {
	*lab
	names  []string
	config topology.Config
}

func (l *lab) declare(w workload) *queues {
	q := &queues{lab: l, config: topology.Config{Queues: map[string]topology.Queue{}}}
	prefix := "bench." + rand.Text()[:8]
	for i := range max(w.queues, 1) {
		name := fmt.Sprintf("%s.%d", prefix, i)
		q.names, q.config.Queues[name] = append(q.names, name), topology.Queue{Type: w.kind, Partitions: w.partitions}
	}
	b := warrenClient{}.dial(q)
	defer b.Close()
	rig.Check(topology.Declare(l.ctx, b, q.config))
	return q
}

func (q *queues) remove() {
	conn := rig.Must(amqp.Dial(q.url))
	defer conn.Close()
	ch := rig.Must(conn.Channel())
	for _, name := range q.names {
		rig.Must(ch.QueueDelete(ladder.ExitName(name), false, false, false))
		rig.Must(ch.QueueDelete(name+".warren-parts", false, false, false))
	}
	for _, queue := range rig.Must(q.config.Resolve()).Queues {
		if queue.Role != topology.RoleDelay {
			rig.Must(ch.QueueDelete(queue.Name, false, false, false))
		}
	}
}

// send publishes the workload through c, spread over the queues.
func (q *queues) send(c client, w workload) sample {
	publish, done := c.publisher(q)
	defer done()
	body, total, batch := w.body(), w.count(), max(w.batch, 1)
	var calls atomic.Int64
	var wg sync.WaitGroup
	start := read()
	for range max(w.workers, 1) {
		wg.Go(func() {
			for call := int(calls.Add(1)) - 1; call*batch < total; call = int(calls.Add(1)) - 1 {
				publish(q.names[call%len(q.names)], body, min(batch, total-call*batch))
			}
		})
	}
	wg.Wait()
	return start.until(read(), total)
}

// receive consumes until handle has been called n times, and returns when the
// first call began and the last ended. Once c is consuming it calls feed.
func (q *queues) receive(c client, w workload, n int, handle, feed func()) (first, last reading) {
	ctx, stop := context.WithTimeout(q.ctx, 5*time.Minute)
	defer stop()
	var begun, ended atomic.Int64
	var wg sync.WaitGroup
	wg.Go(func() {
		c.consume(ctx, q, max(w.workers, 1), func() {
			if begun.Add(1) == 1 {
				first = read()
			}
			if handle(); ended.Add(1) == int64(n) {
				last = read()
				stop()
			}
		})
	})
	if feed != nil {
		q.awaitConsumer()
		feed()
	}
	wg.Wait()
	if ended.Load() < int64(n) {
		panic(errors.New("not every message was handled"))
	}
	return first, last
}

func (q *queues) awaitConsumer() {
	b := warrenClient{}.dial(q)
	defer b.Close()
	for rig.Must(b.InspectQueue(q.ctx, q.names[0])).Consumers == 0 {
		time.Sleep(10 * time.Millisecond)
	}
}

func (l *lab) publish(c client, w workload) sample {
	q := l.declare(w)
	defer q.remove()
	return q.send(c, w)
}

// backlog times the first of these messages to the last, which are all waiting at the start.
func (l *lab) backlog(c client, w workload) sample { return l.partOfBacklog(c, w, w.count()) }

func (l *lab) partOfBacklog(c client, w workload, n int) sample {
	q := l.declare(w)
	defer q.remove()
	q.send(warrenClient{}, workload{messages: w.messages, size: w.size, workers: 2, batch: min(500, max(1, (8<<20)/w.size), w.count()/len(q.names))})
	first, last := q.receive(c, w, n, func() { time.Sleep(w.handler) }, nil)
	return first.until(last, n)
}

// through times publishing and consuming together, from the first publish to the last handler.
func (l *lab) through(c client, w workload) sample {
	q := l.declare(w)
	defer q.remove()
	var start reading
	_, last := q.receive(c, workload{}, w.count(), func() {}, func() {
		start = read()
		q.send(c, w)
	})
	return start.until(last, w.count())
}

// latency sends one message at a time, and times each from the publish to its handler.
func (l *lab) latency(c client, w workload) sample {
	q := l.declare(w)
	defer q.remove()
	const warmUp = 200
	arrivals, took := make(chan time.Time, 1), make([]time.Duration, 0, w.count())
	var start reading
	_, last := q.receive(c, w, warmUp+w.count(), func() { arrivals <- time.Now() }, func() {
		publish, done := c.publisher(q)
		defer done()
		body := w.body()
		for i := range warmUp + w.count() {
			if i == warmUp {
				start, took = read(), took[:0]
			}
			sent := time.Now()
			publish(q.names[0], body, 1)
			took = append(took, (<-arrivals).Sub(sent))
		}
	})
	slices.Sort(took)
	s := start.until(last, len(took))
	s.p50Micros, s.p99Micros = float64(took[len(took)/2])/1e3, float64(took[len(took)*99/100])/1e3
	return s
}
