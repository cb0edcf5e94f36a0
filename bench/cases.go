package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

var tuned = watermillClient{prefetch: 500, subscribers: 4, pool: 64}

func cases(l *lab) (all []comparison) {
	add := func(name string, contenders ...contender) { all = append(all, comparison{name, contenders}) }
	turn := func(name string, f func(client, workload) sample, c client, w workload) contender {
		return contender{name, func() sample { return f(c, w) }}
	}
	// fewer shortens the turn of a client that would take minutes. Rates are per message.
	fewer := func(w workload, by int) workload {
		w.messages = max(w.messages/by, min(w.messages, 200))
		return w
	}
	sizes := []struct {
		name           string
		size, messages int
	}{{"256B", 256, 100_000}, {"16KiB", 16 << 10, 15_000}, {"1MiB", 1 << 20, 300}}

	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		consume := func(name string, w workload, best watermillClient, slower int) {
			w.kind = kind
			add(fmt.Sprintf("consume/%s/%s", kind, name),
				turn("Warren", l.backlog, warrenClient{}, w),
				turn("Watermill tuned", l.backlog, best, w),
				turn("Watermill default", l.backlog, watermillClient{}, fewer(w, slower)),
				turn("plain, no acks", l.backlog, plainClient{}, w))
		}
		for _, s := range sizes {
			consume(s.name, workload{size: s.size, messages: s.messages}, tuned, 30)
		}
		// Slow handlers get the same number of workers from every client.
		consume("1ms-handler", workload{size: 256, messages: 50_000, handler: time.Millisecond, workers: 64}, watermillClient{prefetch: 50}, 5)
		consume("1s-handler", workload{size: 256, messages: 192, handler: time.Second, workers: 64}, watermillClient{prefetch: 1}, 1)
		consume("100-queues", workload{size: 256, messages: 100_000, queues: 100}, watermillClient{prefetch: 500}, 10)

		publish := func(name string, w workload, slower, slowest int) {
			w.kind = kind
			add(fmt.Sprintf("publish/%s/%s", kind, name),
				turn("Warren", l.publish, warrenClient{}, w),
				turn("Watermill tuned", l.publish, tuned, fewer(w, slower)),
				turn("Watermill default", l.publish, watermillClient{}, fewer(w, slowest)),
				turn("plain", l.publish, plainClient{}, w))
		}
		for _, s := range sizes {
			publish("64-goroutines/"+s.name, workload{size: s.size, messages: s.messages * 2 / 3, workers: 64}, 1, 10)
		}
		publish("batches-of-1000", workload{size: 256, messages: 100_000, batch: 1000}, 50, 100)

		one := workload{kind: kind, size: 256, messages: 3000}
		add(fmt.Sprintf("latency/%s", kind),
			turn("Warren", l.latency, warrenClient{}, one),
			turn("Watermill tuned", l.latency, tuned, one),
			turn("plain", l.latency, plainClient{acks: true}, one))

		packing := warrenClient{publishing: []broker.PublishMiddleware{spring.Pack(spring.Packing{})}, options: []warren.RouteOption{warren.Unpack(spring.Split)}}
		add(fmt.Sprintf("packed/%s", kind),
			turn("Warren, packed", l.through, packing, workload{kind: kind, size: 256, messages: 500_000, batch: 1000}),
			turn("Watermill tuned", l.through, tuned, workload{kind: kind, size: 256, messages: 40_000, workers: 64}))

		w := workload{kind: kind, size: 256, messages: 100_000}
		add(fmt.Sprintf("failures/%s", kind),
			contender{"Warren, 1 in 10 fails", func() sample { return l.partOfBacklog(oneInTenFails(), w, w.count()-w.count()/10) }},
			turn("Warren, none fails", l.backlog, warrenClient{}, w))
	}

	slow := workload{kind: topology.Quorum, size: 256, messages: 50_000, handler: 5 * time.Millisecond}
	serial := turn("Warren, one at a time", l.backlog, warrenClient{}, fewer(slow, 100))
	batched, keyed := slow, slow
	batched.handler, keyed.workers = 0, 64
	add("batches/500-with-5ms-handler", turn("Warren, batches", l.backlog, batchesOf(500, slow.handler), batched), serial)
	add("ordered/1000-keys-with-5ms-handler", turn("Warren, 64 workers", l.backlog, orderedBy(1000), keyed), serial)
	shared := workload{kind: topology.Quorum, size: 256, messages: 24_000, handler: 10 * time.Millisecond, workers: 8, partitions: 12}
	add("partitions/1000-keys-with-10ms-handler",
		contender{"Warren, three instances", func() sample { return l.partitioned(3, 1000, shared) }},
		contender{"Warren, one instance", func() sample { return l.partitioned(1, 1000, fewer(shared, 3)) }})
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		far := func(name string, opts ...warren.RouteOption) contender {
			return contender{name, func() sample {
				return l.distant(roundTrip, warrenClient{options: opts}, workload{kind: topology.Quorum, size: 256, messages: 100_000})
			}}
		}
		add(fmt.Sprintf("distant/%v", roundTrip), far("Warren"), far("Prefetch(1000)", warren.Prefetch(1000)), far("Prefetch(4000)", warren.Prefetch(4000)))
	}
	add("chain", contender{"Warren, no SDK", func() sample { return chain(false) }}, contender{"Warren, SDK", func() sample { return chain(true) }})
	return all
}

// oneInTenFails counts only the messages that succeed at their first attempt.
func oneInTenFails() client {
	var seen atomic.Int64
	declined := errors.New("declined")
	return warrenClient{route: func(r *warren.Router, queue string, handle func(), opts []warren.RouteOption) {
		r.HandleFunc(queue, func(_ context.Context, m *warren.Message) error {
			if m.Attempt > 1 {
				return nil
			}
			if seen.Add(1)%10 == 0 {
				return declined
			}
			handle()
			return nil
		}, opts...)
	}}
}

func batchesOf(size int, cost time.Duration) client {
	return warrenClient{route: func(r *warren.Router, queue string, handle func(), opts []warren.RouteOption) {
		r.HandleBatch(queue, warren.Batch{Size: size, Wait: 100 * time.Millisecond}, func(_ context.Context, batch []*warren.Message) error {
			time.Sleep(cost)
			for range batch {
				handle()
			}
			return nil
		}, opts...)
	}}
}

func orderedBy(keys uint32) client {
	return warrenClient{options: []warren.RouteOption{warren.OrderBy(func(m *warren.Message) string {
		return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(m.ID)) % keys))
	})}}
}
