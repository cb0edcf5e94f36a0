package topology

import (
	"context"
	"errors"
	"slices"
)

// redeclarer is a [Declarer] with a quick way through a plan that is on the broker
// already, as most are when a service starts. It must create no object unless all
// the others exist and match.
type redeclarer interface {
	Redeclare(ctx context.Context, p *Plan) error
}

// redeclared reports whether d has taken that way, and so has made p's bindings.
func (p *Plan) redeclared(ctx context.Context, d Declarer) bool {
	quick, ok := d.(redeclarer)
	if !ok {
		return false
	}
	err := quick.Redeclare(ctx, p)
	if err == nil || errors.Is(err, ErrNotFound) || !slices.ContainsFunc(p.Queues, func(q QueueSpec) bool { return len(q.Former) > 0 }) {
		return err == nil
	}
	former := *p // as an earlier release declared it
	former.Queues = slices.Clone(p.Queues)
	for i, q := range former.Queues {
		former.Queues[i] = q.with(q.Former)
	}
	return quick.Redeclare(ctx, &former) == nil
}

// foundWhole reports whether d has found in that way that all of p's objects
// exist, whatever their settings. If rebind is set, it has also made the bindings.
func (p *Plan) foundWhole(ctx context.Context, d Declarer, rebind bool) bool {
	quick, ok := d.(redeclarer)
	if !ok {
		return false
	}
	existing := &Plan{Exchanges: slices.Clone(p.Exchanges), Queues: slices.Clone(p.Queues)}
	for i := range existing.Exchanges {
		existing.Exchanges[i].External = true
	}
	for i := range existing.Queues {
		existing.Queues[i].External = true
	}
	if rebind {
		existing.Bindings = p.Bindings
	}
	return quick.Redeclare(ctx, existing) == nil
}
