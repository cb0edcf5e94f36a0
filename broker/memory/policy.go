package memory

import "time"

// Policy holds limits that a broker's operator sets, and that no client can see.
// A zero field sets none. Where a queue has its own limit too, the lower applies.
type Policy struct {
	DeliveryLimit   int           // of quorum queues; default: 20
	ConsumerTimeout time.Duration // default: none, where RabbitMQ has 30 minutes
}

// SetPolicy applies p to every queue, present and future, in place of the last policy.
func (b *Broker) SetPolicy(p Policy) {
	b.step(func() {
		b.policy = p
		for _, q := range b.queues {
			q.rules = b.rulesOf(q.spec)
			q.touch()
		}
	})
}
