package memory

import "slices"

// slots is how many of a courier's messages may be stuck before they hold up the rest.
const slots = 32

// courier moves messages at least once: it keeps each until it has a route and
// every queue on that route has taken it.
type courier struct {
	from    *queue // whose length its messages count towards, if any
	parcels []*parcel
	bytes   int
}

type parcel struct {
	*message
	takenBy []*queue
}

func (b *Broker) entrust(c *courier, m *message) {
	if len(c.parcels) == 0 {
		b.couriers = append(b.couriers, c)
	}
	c.parcels, c.bytes = append(c.parcels, &parcel{message: m}), c.bytes+len(m.Body)
}

// dispatchCouriers hands over whatever can be by now.
func (b *Broker) dispatchCouriers() {
	couriers := b.couriers
	b.couriers = nil
	for _, c := range couriers {
		for i := 0; i < min(len(c.parcels), slots); {
			if b.handOver(c.parcels[i]) {
				c.remove(i)
			} else {
				i++
			}
		}
		if len(c.parcels) > 0 {
			b.couriers = append(b.couriers, c)
		}
	}
}

func (b *Broker) handOver(p *parcel) (done bool) {
	queues := b.routeOnward(p.message)
	done = len(queues) > 0
	for _, q := range queues {
		switch {
		case slices.Contains(p.takenBy, q):
		case q.full(p.message):
			done = false
		default:
			q.add(p.message)
			p.takenBy = append(p.takenBy, q)
		}
	}
	return done
}

// remove moves up the few parcels before i, and not the many after it.
func (c *courier) remove(i int) {
	c.bytes -= len(c.parcels[i].Body)
	copy(c.parcels[1:], c.parcels[:i])
	c.parcels[0], c.parcels = nil, c.parcels[1:]
	if c.from != nil {
		c.from.touch()
	}
}
