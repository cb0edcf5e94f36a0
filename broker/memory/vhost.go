package memory

import (
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// vhost is the virtual host that connections share.
type vhost struct {
	version Version

	mu          sync.Mutex // guards all below, and every connection, queue and channel
	stopped     bool       // its last connection has been closed
	connections int
	policy      Policy
	exchanges   map[string]*exchange
	queues      map[string]*queue
	inboxes     map[string]*inbox // by id
	delays      delays
	sequence    uint64       // orders messages
	touched     []*queue     // those that may have something to deliver, expire or drop
	forwarders  []*forwarder // those with something to forward
}

func newVHost(version Version) *vhost {
	v := &vhost{version: version, exchanges: map[string]*exchange{}, queues: map[string]*queue{}, inboxes: map[string]*inbox{}}
	for name, kind := range map[string]topology.ExchangeType{
		"": topology.Direct, "amq.direct": topology.Direct, "amq.fanout": topology.Fanout,
		"amq.topic": topology.Topic, "amq.headers": topology.Headers, "amq.match": topology.Headers,
	} {
		v.exchanges[name] = newExchange(topology.ExchangeSpec{Name: name, Type: kind, Durable: true})
	}
	return v
}

// step runs f under the lock, and then all that follows from it. So between two
// steps nothing is due that has not happened. Once stopped, it does nothing.
func (v *vhost) step(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.stopped {
		return
	}
	f()
	for v.runForwarders(); len(v.touched) > 0; v.runForwarders() {
		touched := v.touched
		v.touched = nil
		for _, q := range touched {
			q.touched = false
			q.advance()
		}
	}
}

func (v *vhost) shutDown() {
	for _, q := range v.queues {
		q.stop(broker.ErrClosed)
	}
	v.delays.alarm.stop()
	v.stopped, v.exchanges, v.queues, v.forwarders, v.delays = true, nil, nil, nil, delays{}
}

func (v *vhost) next() uint64 {
	v.sequence++
	return v.sequence
}

// alarm is a timer whose function runs as a step of the virtual host. The function
// checks what is due, as it may run once more after the alarm was moved.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

// set has f run no later than at. An alarm is always set with the same f.
func (a *alarm) set(v *vhost, at time.Time, f func()) {
	if !a.at.IsZero() && !a.at.After(at) {
		return
	}
	a.stop()
	a.at = at
	a.timer = time.AfterFunc(time.Until(at), func() {
		v.step(func() {
			a.stop()
			f()
		})
	})
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
}
