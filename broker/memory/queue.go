package memory

import (
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/topology"
)

// reopenAt is the share of its limits at which a full quorum queue takes messages again.
const reopenAt = 0.8

type queue struct {
	b     *Broker
	spec  topology.QueueSpec
	rules rules

	ready       ready
	deadLetters courier
	consumers   []*consumer
	turn        int  // the consumer to try first
	refusing    bool // a quorum queue has gone over its limit
	lastUsed    time.Time
	alarm       alarm
	touched     bool
	stopped     bool
}

func newQueue(b *Broker, spec topology.QueueSpec, r rules) *queue {
	q := &queue{b: b, spec: spec, rules: r, ready: newReady(r)}
	q.deadLetters.from = q
	q.use()
	return q
}

// touch has the queue advance before the broker's current step ends.
func (q *queue) touch() {
	if !q.touched {
		q.touched, q.b.touched = true, append(q.b.touched, q)
	}
}

// use puts off x-expires.
func (q *queue) use() {
	q.lastUsed = time.Now()
	q.touch()
}

// full reports whether the queue would refuse m. A quorum queue finds out only
// once it is over its limit, so it takes one message more than a classic one.
func (q *queue) full(m *message) bool {
	if q.rules.quorum {
		return q.refusing
	}
	return q.rules.overflow != dropHead && q.over(1, len(m.Body), 1)
}

// over reports whether the queue, with so much more, is over a share of its limits.
func (q *queue) over(count, bytes int, share float64) bool {
	count, bytes = count+q.ready.count+len(q.deadLetters.parcels), bytes+q.ready.bytes+q.deadLetters.bytes
	return float64(count) > share*float64(q.rules.maxLength) || float64(bytes) > share*float64(q.rules.maxBytes)
}

// offer adds m unless the queue is full.
func (q *queue) offer(m *message) (taken bool) {
	if !q.full(m) {
		q.add(m)
		return true
	}
	if q.rules.overflow == rejectPublishDLX {
		q.deadLetter(m, overLength)
	}
	return false
}

func (q *queue) add(m *message) {
	e, ttl := &entry{message: m, sequence: q.b.next()}, q.rules.ttl
	if m.TTL > 0 {
		ttl = min(ttl, m.TTL)
	}
	if ttl != never {
		e.due = time.Now().Add(ttl)
	}
	q.touch()
	// With a TTL of zero, this is its one chance.
	if ttl == 0 && q.ready.count == 0 && q.serve(func() *entry { return e }) {
		return
	}
	q.ready.push(e, false)
	q.deliver()
	q.refusing = q.refusing || q.rules.overflow == rejectPublish && q.over(0, 0, 1)
}

// takeBack returns a delivery to the queue: asked for by its consumer, or because
// the channel has closed.
func (q *queue) takeBack(e *entry, asked bool) {
	if e.returns++; e.returns > q.rules.deliveryLimit {
		q.deadLetter(e.message, overReturned)
		return
	}
	if q.rules.quorum {
		e.sequence = q.b.next()
	}
	toTheBack := asked && q.rules.deliveryLimit == unlimited
	q.ready.push(e, !toTheBack)
}

// advance does all that the queue can do now, and sets its alarm for the rest.
func (q *queue) advance() {
	if q.stopped {
		return
	}
	if len(q.consumers) == 0 && q.passed(q.lastUsed, q.rules.expires) {
		q.delete()
		return
	}
	for q.deliver(); q.ready.count > 0; q.deliver() {
		if due := q.ready.next().first().due; !due.IsZero() && q.passed(due, 0) {
			q.deadLetter(q.ready.pop().message, expired)
		} else if q.rules.overflow == dropHead && q.over(0, 0, 1) {
			q.deadLetter(q.ready.pop().message, overLength)
		} else {
			break
		}
	}
	q.refusing = q.rules.overflow == rejectPublish && (q.over(0, 0, 1) || q.refusing && q.over(0, 0, reopenAt))
	if q.rules.consumerTimeout != never {
		q.timeOutConsumers()
	}
}

func (q *queue) timeOutConsumers() {
	for _, c := range slices.Clone(q.consumers) {
		if since, holds := c.holdsSince(); holds && q.passed(since, q.rules.consumerTimeout) {
			c.leave(fmt.Errorf("a delivery was not settled within the x-consumer-timeout of %v", q.rules.consumerTimeout))
		}
	}
}

// passed reports whether d has passed since start. If not, the queue advances when it has.
func (q *queue) passed(start time.Time, d time.Duration) bool {
	if d == never {
		return false
	}
	at, now := start.Add(d), time.Now()
	if at.After(now) {
		q.alarm.set(q.b, at, q.touch)
	}
	return !at.After(now)
}

// deliver hands out messages until one has expired or no consumer has room.
func (q *queue) deliver() {
	for q.ready.count > 0 {
		due := q.ready.next().first().due
		if !due.IsZero() && !due.After(time.Now()) || !q.serve(q.ready.pop) {
			return
		}
	}
}

// serve takes a message for the consumer whose turn it is, if any has room.
func (q *queue) serve(take func() *entry) bool {
	n := len(q.consumers)
	if q.rules.singleActive {
		n = min(n, 1)
	}
	for i := range n {
		at := (q.turn + i) % n
		if c := q.consumers[at]; len(c.held) < c.window {
			q.turn = at + 1
			c.push(take())
			return true
		}
	}
	return false
}

func (q *queue) delete() {
	q.stop(topology.ErrNotFound)
	delete(q.b.queues, q.spec.Name)
	q.b.unbind(binding{queue: q})
}

func (q *queue) stop(why error) {
	q.stopped = true
	q.alarm.stop()
	for _, c := range q.consumers {
		c.end(why)
	}
	q.consumers, q.ready = nil, newReady(q.rules)
}
