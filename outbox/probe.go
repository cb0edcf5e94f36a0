package outbox

import (
	"maps"
	"time"
)

const (
	// maxPause is the longest wait between two attempts, of a row or of a probe.
	maxPause = 30 * time.Second

	// keysPerExchange is how many routing keys of one exchange have a probe each.
	// The rest share one, because keys may be as many as messages.
	keysPerExchange = 4

	// postponedSpacing spreads out the rows that wait for a probe. Each must be
	// written again when it comes due too soon, and this bounds the rate of that.
	postponedSpacing = 200 * time.Microsecond
)

// pauseAfter returns the wait that follows this many failures in a row.
func pauseAfter(failures int) time.Duration {
	return min(time.Second<<min(failures-1, 10), maxPause)
}

// probe limits what is sent to an exchange and routing key that a queue has refused.
//
// Each refused message still reaches the exchange's other queues, so trying all
// of them again would flood those. After a pause, one row is sent while the rest
// wait. Each row that is accepted lets one more be sent at a time.
type probe struct {
	window   int // how many rows may be sent at a time
	failures int // refusals since a row was last accepted
	reason   string

	resumeAt time.Time // nothing is sent before this
	lastDue  time.Time // when the last of the waiting rows comes due
}

func (p *probe) paused() bool { return time.Now().Before(p.resumeAt) }

func (p *probe) noteRefused(reason string) {
	if !p.paused() { // rows that were sent together count once
		p.failures++
		p.window, p.reason, p.resumeAt = 1, reason, time.Now().Add(pauseAfter(p.failures))
	}
}

func (p *probe) noteAccepted() {
	if !p.paused() {
		p.window, p.failures = p.window+1, 0
	}
}

// postpone returns how long n more rows are to wait.
func (p *probe) postpone(n int) time.Duration {
	due := p.resumeAt
	if p.lastDue.After(due) {
		due = p.lastDue
	}
	p.lastDue = due.Add(time.Duration(n) * postponedSpacing)
	return max(time.Until(due), 0)
}

// probes holds a relay's probes, by exchange and routing key.
type probes map[string]map[string]*probe

// otherKeys stands for the keys of an exchange that share a probe. The routing_key
// column never holds it.
const otherKeys = "\x00"

// limiting returns the probe that r is subject to, or nil.
func (ps probes) limiting(r *row) *probe {
	if r.wasRefused() { // perhaps when another relay sent it
		return ps.obtain(r)
	}
	return ps[r.exchange][r.routingKey]
}

// obtain returns the probe for the exchange and key of r, which it adds if need be.
func (ps probes) obtain(r *row) *probe {
	if ps[r.exchange] == nil {
		ps[r.exchange] = map[string]*probe{}
	}
	byKey, key := ps[r.exchange], r.routingKey
	if byKey[key] == nil && len(byKey) >= keysPerExchange && r.exchange != "" { // with no exchange, each key is a queue of its own
		key = otherKeys
	}
	if byKey[key] == nil {
		byKey[key] = &probe{window: 1, lastDue: time.Now()}
	}
	return byKey[key]
}

// prune forgets the probes that no row has waited for in a while.
func (ps probes) prune() {
	maps.DeleteFunc(ps, func(_ string, byKey map[string]*probe) bool {
		maps.DeleteFunc(byKey, func(_ string, p *probe) bool { return time.Since(p.lastDue) > 2*maxPause })
		return len(byKey) == 0
	})
}
