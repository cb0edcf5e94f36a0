package memory

import (
	"cmp"
	"container/heap"
	"time"
)

// delays holds delayed messages until they are due. RabbitMQ's delay queues may
// be declared, but stay empty: a timer is exact, where they round up.
type delays struct {
	waiting entryHeap
	alarm   alarm
	exits   map[string]*forwarder // by queue, so that a full one holds up no other
}

// AdoptDelays implements topology.Declarer. Delays here need no objects.
func (*Broker) AdoptDelays(bool) {}

func (v *vhost) delay(m *message, d time.Duration) {
	if v.delays.exits == nil {
		v.delays.exits = map[string]*forwarder{}
		v.delays.waiting.compare = func(a, b *entry) int { return cmp.Or(a.due.Compare(b.due), bySequence(a, b)) }
	}
	heap.Push(&v.delays.waiting, &entry{message: m, sequence: v.next(), due: time.Now().Add(d)})
	v.release()
}

// release sends on what is due.
func (v *vhost) release() {
	d, now := &v.delays, time.Now()
	for d.waiting.Len() > 0 {
		e := d.waiting.first()
		if e.due.After(now) {
			d.alarm.set(v, e.due, v.release)
			return
		}
		heap.Pop(&d.waiting)
		if d.exits[e.RoutingKey] == nil {
			d.exits[e.RoutingKey] = &forwarder{}
		}
		v.forward(d.exits[e.RoutingKey], e.message)
	}
}
