package memory

import (
	"cmp"
	"container/heap"
	"time"
)

// delays holds delayed messages until they are due. RabbitMQ's delay queues may
// be declared, but stay empty: a timer is exact, where they round up.
type delays struct {
	waiting line
	alarm   alarm
	exits   map[string]*courier // by queue, so that a full one holds up no other
}

func (b *Broker) delay(m *message, d time.Duration) {
	if b.delays.exits == nil {
		b.delays.exits = map[string]*courier{}
		b.delays.waiting.compare = func(a, b *entry) int { return cmp.Or(a.due.Compare(b.due), bySequence(a, b)) }
	}
	heap.Push(&b.delays.waiting, &entry{message: m, sequence: b.next(), due: time.Now().Add(d)})
	b.release()
}

// release sends on what is due.
func (b *Broker) release() {
	d, now := &b.delays, time.Now()
	for d.waiting.Len() > 0 {
		e := d.waiting.first()
		if e.due.After(now) {
			d.alarm.set(b, e.due, b.release)
			return
		}
		heap.Pop(&d.waiting)
		if d.exits[e.RoutingKey] == nil {
			d.exits[e.RoutingKey] = &courier{}
		}
		b.entrust(d.exits[e.RoutingKey], e.message)
	}
}
