// Package delayplan gives the delay objects of package topology as plans of their own.
package delayplan

import (
	"slices"

	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

// Ladder returns the objects that all delayed messages of a vhost share.
func Ladder() *topology.Plan {
	const queue = "any"
	p, exit := Whole(queue), ladder.ExitName(queue)
	keepQueues(p, func(name string) bool { return name != exit })
	return p
}

// Exit returns the exit to a queue, and its bindings.
func Exit(queue string) *topology.Plan {
	p, exit := Whole(queue), ladder.ExitName(queue)
	keepQueues(p, func(name string) bool { return name == exit })
	p.Exchanges = nil
	return p
}

// Whole returns both [Ladder] and [Exit]. It is empty if no topology can have a
// queue of that name.
func Whole(queue string) *topology.Plan {
	config := topology.Config{Queues: map[string]topology.Queue{"target": {Name: queue, External: new(true)}}}
	p, err := config.Resolve()
	if err != nil {
		return &topology.Plan{}
	}
	whole := &topology.Plan{Exchanges: p.Exchanges, Queues: p.Queues, Bindings: p.Bindings}
	keepQueues(whole, func(name string) bool { return name != queue })
	return whole
}

// keepQueues removes the queues that keep refuses, and the bindings that lead to them.
func keepQueues(p *topology.Plan, keep func(name string) bool) {
	p.Queues = slices.DeleteFunc(p.Queues, func(q topology.QueueSpec) bool { return !keep(q.Name) })
	p.Bindings = slices.DeleteFunc(p.Bindings, func(b topology.BindingSpec) bool { return !keep(b.Queue) })
}
