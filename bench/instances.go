package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
)

// partitioned times a queue with partitions on several instances, from the first
// publish to the last handler. Each instance has w.workers.
func (l *lab) partitioned(instances, keys int, w workload) sample {
	q := l.declare(w)
	defer q.remove()
	ctx, stop := context.WithTimeout(l.ctx, 5*time.Minute)
	defer stop()
	var handled atomic.Int64
	var last reading
	var running sync.WaitGroup
	for range instances {
		b := warrenClient{}.dial(q)
		defer b.Close()
		r := warren.NewRouter(b, q.config)
		r.Use(middleware.Standard()...)
		r.HandleFunc(q.names[0], func(context.Context, *warren.Message) error {
			if time.Sleep(w.handler); handled.Add(1) == int64(w.count()) {
				last = read()
				stop()
			}
			return nil
		}, warren.Concurrency(w.workers), warren.OrderBy(func(m *warren.Message) string { return m.Type }))
		running.Go(func() { rig.Check(r.Run(ctx)) })
		<-r.Ready()
	}
	time.Sleep(3 * time.Second) // the instances share out the partitions

	b := warrenClient{}.dial(q)
	defer b.Close()
	body, msgs := w.body(), make([]*broker.Message, w.count())
	for i := range msgs {
		msgs[i] = &broker.Message{RoutingKey: q.names[0], Type: "customer-" + strconv.Itoa(i%keys), Body: body}
	}
	start := read()
	rig.Check(b.Publish(l.ctx, msgs...))
	running.Wait()
	if handled.Load() < int64(w.count()) {
		panic("not every message was handled")
	}
	return start.until(last, w.count())
}

// distant times a backlog whose consumer is a round trip away from the broker.
func (l *lab) distant(roundTrip time.Duration, c client, w workload) sample {
	q := l.declare(w)
	defer q.remove()
	q.send(warrenClient{}, workload{messages: w.messages, size: w.size, workers: 2, batch: 500})
	url, stop := rig.Distant(l.ctx, l.url, roundTrip)
	defer stop()
	far := &queues{lab: &lab{l.ctx, url}, names: q.names, config: q.config}
	first, last := far.receive(c, w, w.count(), func() {}, nil)
	return first.until(last, w.count())
}
