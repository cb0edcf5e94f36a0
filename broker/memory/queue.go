package memory

import (
	"slices"
	"time"

	"github.com/warren/warren/topology"
)

// reopenAt is the share of its limits at which a full quorum queue takes messages again.
const reopenAt = 0.8

type queue struct {
	vhost *vhost
	owner *Broker // the connection that an exclusive queue belongs to
	spec  topology.QueueSpec
	rules rules

	ready        ready
	deadLetters  forwarder
	consumers    []*consumer
	nextConsumer int  // the consumer to try first
	refusing     bool // a quorum queue has gone over its limit
	lastUsed     time.Time
	alarm        alarm
	touched      bool
	stopped      bool
}

func newQueue(b *Broker, spec topology.QueueSpec) *queue {
	q := &queue{vhost: b.vhost, spec: spec, rules: b.rulesOf(spec)}
	if q.ready = newReady(q.rules); spec.Exclusive {
		q.owner = b
	}
	q.deadLetters.from = q
	q.use()
	return q
}

// lockedAgainst reports whether the queue is exclusive to a connection other than b.
func (q *queue) lockedAgainst(b *Broker) bool { return q.owner != nil && q.owner != b }

// touch has the queue advance before the broker's current step ends.
func (q *queue) touch() {
	if !q.touched {
		q.touched, q.vhost.touched = true, append(q.vhost.touched, q)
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
	count, bytes = count+q.ready.count+len(q.deadLetters.pending), bytes+q.ready.bytes+q.deadLetters.bytes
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
	e, ttl := &entry{message: m, sequence: q.vhost.next()}, q.rules.ttl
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

// returnCause is why a delivery goes back to its queue.
type returnCause int

const (
	requeued returnCause = iota
	channelClosed
	timedOut
)

// takeBack returns a delivery to the queue, or dead-letters it at the delivery limit.
func (q *queue) takeBack(e *entry, cause returnCause) {
	before43 := q.vhost.version < RabbitMQ43
	if e.returns++; before43 || cause == channelClosed {
		e.countedReturns++
	}
	if e.countedReturns > q.rules.deliveryLimit {
		q.deadLetter(e.message, overReturned)
		return
	}
	if q.rules.quorum {
		e.sequence = q.vhost.next()
	}
	toTheBack := before43 && cause == requeued && q.rules.deliveryLimit == unlimited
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
		if e := q.ready.popExpired(func(due time.Time) bool { return q.passed(due, 0) }); e != nil {
			q.deadLetter(e.message, expired)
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
			c.timeOut()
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
		q.alarm.set(q.vhost, at, q.touch)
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

// serve takes a message for the next consumer that has room, if there is one.
func (q *queue) serve(take func() *entry) bool {
	consumers := q.consumers
	if q.rules.singleActive {
		if i := slices.IndexFunc(consumers, func(c *consumer) bool { return c.window > 0 }); i >= 0 {
			consumers = consumers[i : i+1] // the first that is not suspended
		}
	}
	n := len(consumers)
	for i := range n {
		at := (q.nextConsumer + i) % n
		if c := consumers[at]; c.hasRoom() {
			q.nextConsumer = at + 1
			c.push(take())
			return true
		}
	}
	return false
}

func (q *queue) delete() {
	q.stop(topology.ErrNotFound)
	delete(q.vhost.queues, q.spec.Name)
	q.vhost.unbind(binding{queue: q})
}

func (q *queue) stop(why error) {
	q.stopped = true
	q.alarm.stop()
	for _, c := range q.consumers {
		c.end(why)
	}
	q.consumers, q.ready = nil, newReady(q.rules)
}
