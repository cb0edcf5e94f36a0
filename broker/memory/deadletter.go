package memory

import (
	"maps"
	"slices"
	"strconv"
	"time"
)

// Why a queue gives up a message, as x-death spells it.
const (
	rejected     = "rejected"
	expired      = "expired"
	overLength   = "maxlen"
	overReturned = "delivery_limit"
)

// death records that a message left a queue for one reason, once or more.
type death struct {
	queue, reason string
	count         int64
	first         map[string]any // the rest of its x-death entry
}

// deadLetter sends m to the queue's dead-letter exchange, or drops it if there is none.
func (q *queue) deadLetter(m *message, reason string) {
	if q.rules.deadLetterExchange == nil {
		return
	}
	dead := m.died(q.spec.Name, reason)
	dead.Exchange = *q.rules.deadLetterExchange
	if key := q.rules.deadLetterKey; key != nil {
		dead.RoutingKey, dead.cc, dead.bcc = *key, nil, nil // the CC header stays, and routes no more
	}
	if q.rules.atLeastOnce {
		q.vhost.forward(&q.deadLetters, dead)
		return
	}
	for _, to := range q.vhost.routeOnward(dead) {
		if to.rules.quorum { // it refuses only those who wait for a confirm
			to.add(dead)
		} else {
			to.offer(dead)
		}
	}
}

// routeOnward routes m, but not round a cycle that no consumer has a part in.
func (v *vhost) routeOnward(m *message) []*queue {
	return slices.DeleteFunc(v.route(m), func(q *queue) bool {
		i := slices.IndexFunc(m.deaths, func(d death) bool { return d.reason == rejected || d.queue == q.spec.Name })
		return i >= 0 && m.deaths[i].reason != rejected
	})
}

// died returns a copy of m that records one more death.
func (m *message) died(queue, reason string) *message {
	dead := *m
	dead.TTL, dead.Headers, dead.deaths = 0, map[string]any{}, []death{m.newDeath(queue, reason)}
	maps.Copy(dead.Headers, m.Headers)
	for _, d := range m.deaths {
		if d.queue == queue && d.reason == reason {
			d.count++
			dead.deaths[0] = d
		} else {
			dead.deaths = append(dead.deaths, d)
		}
	}
	var history []any
	for _, d := range dead.deaths {
		record := map[string]any{"queue": d.queue, "reason": d.reason, "count": d.count}
		maps.Copy(record, d.first)
		history = append(history, record)
	}
	dead.Headers["x-death"] = history
	for name, value := range map[string]string{"queue": queue, "reason": reason, "exchange": m.Exchange} {
		dead.Headers["x-last-death-"+name] = value
		if len(m.deaths) == 0 {
			dead.Headers["x-first-death-"+name] = value
		}
	}
	return &dead
}

func (m *message) newDeath(queue, reason string) death {
	keys := []any{m.RoutingKey}
	for _, key := range m.cc {
		keys = append(keys, key)
	}
	first := map[string]any{"exchange": m.Exchange, "routing-keys": keys, "time": wholeSeconds(time.Now())}
	if m.TTL > 0 {
		first["original-expiration"] = strconv.FormatInt(m.TTL.Milliseconds(), 10)
	}
	return death{queue, reason, 1, first}
}
