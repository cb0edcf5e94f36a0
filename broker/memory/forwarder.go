package memory

import "slices"

// maxStuck is how many of a forwarder's messages may be stuck before they hold up the rest.
const maxStuck = 32

// forwarder moves dead letters or delayed messages at least once: it keeps each
// until it has a route and every queue on that route has taken it.
type forwarder struct {
	from    *queue // whose length its messages count towards, if any
	pending []*pendingMessage
	bytes   int
}

type pendingMessage struct {
	*message
	takenBy []*queue
}

func (v *vhost) forward(f *forwarder, m *message) {
	if len(f.pending) == 0 {
		v.forwarders = append(v.forwarders, f)
	}
	f.pending, f.bytes = append(f.pending, &pendingMessage{message: m}), f.bytes+len(m.Body)
}

// runForwarders moves every pending message that can move by now.
func (v *vhost) runForwarders() {
	forwarders := v.forwarders
	v.forwarders = nil
	for _, f := range forwarders {
		for i := 0; i < min(len(f.pending), maxStuck); {
			if v.tryForward(f.pending[i]) {
				f.remove(i)
			} else {
				i++
			}
		}
		if len(f.pending) > 0 {
			v.forwarders = append(v.forwarders, f)
		}
	}
}

func (v *vhost) tryForward(p *pendingMessage) (done bool) {
	queues := v.routeOnward(p.message)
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

// remove shifts the few messages before i, and not the many after it.
func (f *forwarder) remove(i int) {
	f.bytes -= len(f.pending[i].Body)
	copy(f.pending[1:], f.pending[:i])
	f.pending[0], f.pending = nil, f.pending[1:]
	if f.from != nil {
		f.from.touch()
	}
}
