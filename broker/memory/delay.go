package memory

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

// delays holds delayed messages until they are due. RabbitMQ's delay queues may
// be declared, but stay empty: a timer is exact, where they round up.
type delays struct {
	waiting entryHeap
	alarm   alarm
	exits   map[string]*forwarder // by queue, so that a full one holds up no other

	redirected forwarder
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
		if v.redirect(e.message) {
			continue
		}
		if d.exits[e.RoutingKey] == nil {
			d.exits[e.RoutingKey] = &forwarder{}
		}
		v.forward(d.exits[e.RoutingKey], e.message)
	}
}

// redirect routes a due message through the delay objects, if they are declared and
// its queue's exit was unbound or deleted, as when the queue is migrated or retired.
func (v *vhost) redirect(m *message) (redirected bool) {
	due, exit := v.exchanges[ladder.Due], v.queues[ladder.ExitName(m.RoutingKey)]
	if due == nil {
		return false
	}
	bindings := due.bindings[ladder.ExitKey(m.RoutingKey)+".#"]
	neverNeeded := exit == nil && len(bindings) == 0 && v.queues[m.RoutingKey] != nil // RabbitMQ would have got one on first use
	if neverNeeded || slices.ContainsFunc(bindings, func(to binding) bool { return to.queue == exit }) {
		return false
	}
	out := *m
	_, out.RoutingKey = ladder.Route(m.RoutingKey, topology.DelayStep)
	out.Exchange = ladder.Due
	v.forward(&v.delays.redirected, &out)
	return true
}
