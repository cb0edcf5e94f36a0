// Package routing works out from a topology where a message can go.
package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/topic"
	"github.com/warren/warren/topology"
)

// Check returns an error if the plan decides what queue receives, and a message
// sent to exchange with key could not get there. It follows bindings between
// exchanges, alternate exchanges, and the dead-lettering of other queues. Where a
// route depends on more than the key, it assumes that the message takes it.
func Check(plan *topology.Plan, exchange, key string, queue topology.QueueSpec) error {
	var bound []string
	for _, b := range plan.Bindings {
		if b.Queue == queue.Name && b.External {
			return nil
		} else if b.Queue == queue.Name {
			bound = append(bound, fmt.Sprintf("exchange %q with key %q", b.Exchange, b.RoutingKey))
		}
	}
	s := search{plan, queue.Name, map[address]bool{}}
	// A topology that binds nothing to the queue, and lacks the exchange, says nothing of either.
	_, known := s.exchange(exchange)
	if queue.External || len(bound) == 0 && !known || s.reaches(address{exchange, key}) {
		return nil
	}
	return fmt.Errorf("it is sent to exchange %q with key %q, but queue %q is bound to %s; add a binding, marked External if someone else makes it",
		cmp.Or(exchange, topology.DefaultExchangeName), key, queue.Name, cmp.Or(strings.Join(bound, " and "), "nothing"))
}

type address struct{ exchange, key string }

type search struct {
	plan    *topology.Plan
	target  string
	visited map[address]bool
}

func (s search) exchange(name string) (topology.ExchangeSpec, bool) {
	i := slices.IndexFunc(s.plan.Exchanges, func(e topology.ExchangeSpec) bool { return e.Name == name })
	if i < 0 {
		return topology.ExchangeSpec{}, false
	}
	return s.plan.Exchanges[i], true
}

func (s search) reaches(to address) bool {
	if s.visited[to] {
		return false
	}
	s.visited[to] = true
	if to.exchange == "" {
		return s.reachesFromQueue(to.key, to.key)
	}
	exchange, _ := s.exchange(to.exchange)
	for _, b := range s.plan.Bindings {
		if b.Exchange != to.exchange || !b.External && !mayMatch(exchange, b.RoutingKey, to.key) {
			continue
		}
		if b.ToExchange != "" && s.reaches(address{b.ToExchange, to.key}) || b.Queue != "" && s.reachesFromQueue(b.Queue, to.key) {
			return true
		}
	}
	alternate, has := exchange.Arguments["alternate-exchange"].(string)
	return has && s.reaches(address{alternate, to.key})
}

func (s search) reachesFromQueue(name, key string) bool {
	return name == s.target || slices.ContainsFunc(s.plan.Queues, func(q topology.QueueSpec) bool {
		onward := q.DeadLetter
		return q.Name == name && onward != nil && (onward.Queue == s.target || s.reaches(address{onward.Exchange, cmp.Or(onward.RoutingKey, key)}))
	})
}

func mayMatch(exchange topology.ExchangeSpec, pattern, key string) bool {
	delayedType, _ := exchange.Arguments["x-delayed-type"].(string)
	switch cmp.Or(topology.ExchangeType(delayedType), exchange.Type) {
	case topology.Direct:
		return pattern == key
	case topology.Topic:
		return topic.Match(pattern, key)
	default:
		return true
	}
}
