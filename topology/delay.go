package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
)

// Messages wait on a ladder that the whole virtual host shares. Rung n is a
// topic exchange and a queue whose TTL is DelayStep << n. A delay, counted in
// steps, is spelled in binary in the routing key: a 1 sends the message through
// that rung's queue, and a 0 past it. All of a queue's messages have the same
// TTL, so a long wait never holds up a short one.
//
// Below the last rung each target has an exit, a queue that passes messages on
// at once. A deleted or full target then blocks its own exit and not the
// ladder. Messages whose exit is gone wait in the stranded queue until it is
// back. Every hop is at-least-once dead-lettering.
//
// Names, keys and arguments are part of Warren's stored format.
const (
	// DelayStep is the unit that delays are rounded up to.
	DelayStep = 125 * time.Millisecond
	// MaxDelay is the longest delay.
	MaxDelay = 48 * 24 * time.Hour

	rungs       = 25
	delayPrefix = "warren.delay."
	dueExchange = delayPrefix + "due"
	stranded    = delayPrefix + "stranded"
	overdue     = delayPrefix + "overdue"
)

// IsDelayName reports whether name belongs to one of the delay objects.
func IsDelayName(name string) bool { return strings.HasPrefix(name, delayPrefix) }

// DelayRoute returns the exchange and routing key that bring a message to queue
// after d, which must be positive and at most [MaxDelay].
func DelayRoute(queue string, d time.Duration) (exchange, routingKey string) {
	steps := uint64((d + DelayStep - 1) / DelayStep)
	key := []byte(exitKey(queue))
	for rest := steps; rest > 0; rest >>= 1 {
		key = append(key, '.', '0'+byte(rest&1))
	}
	return rungName(bits.Len64(steps) - 1), string(key)
}

// DelayPlan returns the objects that [DelayRoute] relies on: with no queues the
// shared ladder, and otherwise the exits to those queues. A resolved [Config]
// already includes them for its own queues.
func DelayPlan(queues ...string) *Plan {
	p := &Plan{}
	if len(queues) == 0 {
		p.addLadder(false)
	}
	p.addExits(false, queues...)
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
	for n := range rungs {
		name, before := rungName(n), strings.Repeat("*.", n+1)
		exchange(name, Topic, nil)
		p.addDelayQueue(external, name, DelayStep<<n, DeadLetterRoute{Exchange: below})
		p.addDelayBinding(external, BindingSpec{Exchange: name, Queue: name, RoutingKey: before + "1.#"})
		p.addDelayBinding(external, BindingSpec{Exchange: name, ToExchange: below, RoutingKey: before + "0.#"})
		below = name
	}
}

func (p *Plan) addExits(external bool, queues ...string) {
	for _, queue := range queues {
		name, key := delayPrefix+"to."+queue, exitKey(queue)
		if len(name) > field.MaxName {
			name = delayPrefix + "to." + key
		}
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

func rungName(n int) string {
	d := DelayStep << n
	if d < time.Second {
		return fmt.Sprintf("%s%dms", delayPrefix, d.Milliseconds())
	}
	return fmt.Sprintf("%s%ds", delayPrefix, d/time.Second)
}

// exitKey is one topic word for a queue, whatever dots or wildcards its name has.
func exitKey(queue string) string {
	sum := sha256.Sum256([]byte(queue))
	return hex.EncodeToString(sum[:12])
}
