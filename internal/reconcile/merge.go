package reconcile

import (
	"fmt"
	"slices"

	"github.com/warren/warren/topology"
)

// Merge returns a plan with the objects of all the plans, each of them once.
func Merge(plans ...*topology.Plan) *topology.Plan {
	merged, seen := &topology.Plan{}, objects{}
	for _, p := range plans {
		merged.Exchanges = append(merged.Exchanges, unseen(seen, p.Exchanges, exchangeKey)...)
		merged.Queues = append(merged.Queues, unseen(seen, p.Queues, queueKey)...)
		merged.Bindings = append(merged.Bindings, unseen(seen, p.Bindings, bindingKey)...)
	}
	return merged
}

// WithoutDelaysOf returns p less the delay objects that declared has too. They are
// the same in every plan, and make up most of a small one.
func WithoutDelaysOf(declared, p *topology.Plan) *topology.Plan {
	known, rest := objects{}, *p
	unseen(known, declared.Exchanges, exchangeKey)
	unseen(known, declared.Queues, queueKey)
	unseen(known, declared.Bindings, bindingKey)
	rest.Exchanges = slices.DeleteFunc(slices.Clone(p.Exchanges), func(e topology.ExchangeSpec) bool {
		return e.Role == topology.RoleDelay && known[exchangeKey(e)]
	})
	rest.Queues = slices.DeleteFunc(slices.Clone(p.Queues), func(q topology.QueueSpec) bool {
		return q.Role == topology.RoleDelay && known[queueKey(q)]
	})
	rest.Bindings = slices.DeleteFunc(slices.Clone(p.Bindings), func(b topology.BindingSpec) bool {
		return b.Role == topology.RoleDelay && known[bindingKey(b)]
	})
	return &rest
}

type (
	object  struct{ kind, name, target, key, arguments string }
	objects map[object]bool
)

func exchangeKey(e topology.ExchangeSpec) object { return object{kind: "exchange", name: e.Name} }
func queueKey(q topology.QueueSpec) object       { return object{kind: "queue", name: q.Name} }

func bindingKey(b topology.BindingSpec) object {
	o := object{kind: "binding to a queue", name: b.Exchange, target: b.Queue, key: b.RoutingKey}
	if b.Queue == "" {
		o.kind, o.target = "binding to an exchange", b.ToExchange
	}
	if len(b.Arguments) > 0 {
		o.arguments = fmt.Sprint(b.Arguments)
	}
	return o
}

// unseen returns the specs that are not in seen, and adds them to it.
func unseen[S any](seen objects, specs []S, key func(S) object) (fresh []S) {
	for _, spec := range specs {
		if k := key(spec); !seen[k] {
			seen[k], fresh = true, append(fresh, spec)
		}
	}
	return fresh
}
