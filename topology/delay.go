package topology

import (
	"strings"
	"time"

	"github.com/warren/warren/internal/ladder"
)

const (
	// DelayStep is the unit that delays are rounded up to.
	DelayStep = ladder.Step
	// MaxDelay is the longest delay.
	MaxDelay = 48 * 24 * time.Hour
)

// Package ladder explains the objects in this file. Their names and arguments are
// part of Warren's stored format.
const (
	delayPrefix = ladder.Prefix
	dueExchange = ladder.Due
	stranded    = delayPrefix + "stranded"
	overdue     = delayPrefix + "overdue"
)

func ladderPlan() *Plan {
	p := &Plan{}
	p.addLadder(false)
	return p
}

func (p *Plan) addLadder(external bool) {
	exchange := func(name string, kind ExchangeType, args Arguments) {
		p.Exchanges = append(p.Exchanges, ExchangeSpec{
			Name: name, Type: kind, Durable: true, Arguments: args, External: external, Role: RoleDelay,
		})
	}
	exchange(overdue, Topic, nil)
	exchange(stranded, Fanout, nil)
	exchange(dueExchange, Topic, Arguments{"alternate-exchange": stranded})
	p.addDelayQueue(external, stranded, 0, DeadLetterRoute{Exchange: overdue})
	p.addDelayBinding(external, BindingSpec{Exchange: stranded, Queue: stranded})

	below := dueExchange
	for n := range ladder.Rungs {
		name, before := ladder.RungName(n), strings.Repeat("*.", n+1)
		exchange(name, Topic, nil)
		p.addDelayQueue(external, name, DelayStep<<n, DeadLetterRoute{Exchange: below})
		p.addDelayBinding(external, BindingSpec{Exchange: name, Queue: name, RoutingKey: before + "1.#"})
		p.addDelayBinding(external, BindingSpec{Exchange: name, ToExchange: below, RoutingKey: before + "0.#"})
		below = name
	}
}

func (p *Plan) addExits(external bool, queues ...string) {
	for _, queue := range queues {
		name, key := ladder.ExitName(queue), ladder.ExitKey(queue)
		p.addDelayQueue(external, name, 0, DeadLetterRoute{RoutingKey: queue, Queue: queue})
		p.addDelayBinding(external, BindingSpec{Exchange: dueExchange, Queue: name, RoutingKey: key + ".#"})
		p.addDelayBinding(external, BindingSpec{Exchange: overdue, Queue: name, RoutingKey: key + ".#"})
	}
}

func (p *Plan) addDelayQueue(external bool, name string, ttl time.Duration, next DeadLetterRoute) {
	args := queueArguments(Queue{DeliveryLimit: unreachableLimit}, Quorum, &next)
	args["x-message-ttl"] = ttl.Milliseconds()
	p.Queues = append(p.Queues, QueueSpec{
		Name: name, Durable: true, Arguments: args, External: external, Role: RoleDelay,
		Type: Quorum, DeliveryLimit: unreachableLimit, DeadLetter: &next,
	})
}

func (p *Plan) addDelayBinding(external bool, b BindingSpec) {
	b.External, b.Role = external, RoleDelay
	p.Bindings = append(p.Bindings, b)
}
