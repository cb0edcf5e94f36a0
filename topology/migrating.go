package topology

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/migration"
)

// migrating returns the queues of p that a migration has begun and not finished.
// When there is none on the broker, that takes one question.
func (p *Plan) migrating(ctx context.Context, d Declarer) (queues []string) {
	if d.InspectExchange(ctx, migration.Any) != nil {
		return nil
	}
	for _, q := range p.Queues {
		if q.Role != RoleDelay && d.InspectExchange(ctx, migration.Of(q.Name).Unfinished) == nil {
			queues = append(queues, q.Name)
		}
	}
	return queues
}

// Without returns p less the queues named, their delay exits, and the bindings to either.
func (p *Plan) Without(queues ...string) *Plan {
	if len(queues) == 0 {
		return p
	}
	gone := map[string]bool{}
	for _, name := range queues {
		gone[name], gone[ladder.ExitName(name)] = true, true
	}
	toGone := func(b BindingSpec) bool { return gone[b.Queue] }
	rest := *p
	rest.Bindings = slices.DeleteFunc(slices.Clone(p.Bindings), toGone)
	rest.Retired = slices.DeleteFunc(slices.Clone(p.Retired), toGone)
	rest.Queues, rest.queueByID = nil, map[string]int{}
	for i, q := range p.Queues {
		if gone[q.Name] {
			continue
		}
		if at, indexed := p.queueByID[q.ID]; indexed && at == i {
			rest.queueByID[q.ID] = len(rest.Queues)
		}
		rest.Queues = append(rest.Queues, q)
	}
	return &rest
}
