package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// Declare checks c, then creates whatever of it is missing. If anything
// conflicts with what exists, or an External object is missing, it reports all
// of that and changes nothing. It leaves alone a queue that is being migrated.
func Declare(ctx context.Context, d Declarer, c Config) error {
	p, err := c.Resolve()
	if err != nil {
		return err
	}
	return p.Declare(ctx, d)
}

// Status is how an object on the broker compares with its plan.
type Status string

// The statuses.
const (
	Present     Status = "present"
	Missing     Status = "missing"
	Conflicting Status = "conflicting"
	Migrating   Status = "migrating" // a migration has begun on the queue and not finished
	Unknown     Status = "unknown"   // the broker would not say
)

// Finding is the state of one exchange or queue.
type Finding struct {
	Kind   string // "exchange" or "queue"
	Name   string
	Role   Role
	Status Status
	Err    error // why declaring would fail; nil if it would not
}

// Compare looks at every exchange and queue of p and changes nothing. It says
// nothing of bindings and policies, which AMQP cannot read.
func (p *Plan) Compare(ctx context.Context, d Declarer) []Finding {
	migrating := p.migrating(ctx, d)
	findings := p.Without(migrating...).compare(ctx, d, true)
	for _, q := range p.Queues {
		if slices.Contains(migrating, q.Name) {
			findings = append(findings, Finding{Kind: "queue", Name: q.Name, Role: q.Role, Status: Migrating})
		}
	}
	return findings
}

func (p *Plan) compare(ctx context.Context, d Declarer, thorough bool) []Finding {
	objects := p.objects(d)
	findings := make([]Finding, len(objects))
	each(objects, func(i int, o declarable) { findings[i] = o.compare(ctx, thorough) })
	return findings
}

// Declare is the function [Declare] for a resolved plan.
func (p *Plan) Declare(ctx context.Context, d Declarer) error {
	p = p.Without(p.migrating(ctx, d)...)
	var err error
	if p.redeclared(ctx, d) {
		nothingMissing := make([]Finding, len(p.Exchanges)+len(p.Queues))
		p.createWithUnclaimed(ctx, d, nothingMissing)
		err = p.unbindRetired(ctx, d)
	} else {
		err = p.declareOneByOne(ctx, d)
	}
	if i := slices.IndexFunc(p.Exchanges, func(e ExchangeSpec) bool { return e.Role == RoleDelay }); i >= 0 && err == nil {
		d.AdoptDelays(p.Exchanges[i].External)
	}
	return err
}

func (p *Plan) declareOneByOne(ctx context.Context, d Declarer) error {
	findings := p.compare(ctx, d, true)
	if err := problems(ctx, findings); err != nil {
		return err
	}
	p.createWithUnclaimed(ctx, d, findings)
	if err := problems(ctx, findings); err != nil {
		removeHalfLadder(ctx, d, findings)
		return err
	}
	return p.bind(ctx, d, findings)
}

// Repair creates what has gone missing since p was declared, and returns its
// names. Unlike Declare, it does all it can whatever else fails. AMQP cannot
// read bindings, so it makes them all again if anything was missing or if
// rebind is set.
func (p *Plan) Repair(ctx context.Context, d Declarer, rebind bool) (restored []string, err error) {
	if p.foundWhole(ctx, d, rebind) {
		if rebind {
			err = p.unbindRetired(ctx, d)
		}
		return nil, err
	}
	findings := p.compare(ctx, d, false)
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Missing && f.Role != RoleDelay }) {
		if migrating := p.migrating(ctx, d); len(migrating) > 0 {
			p = p.Without(migrating...)
			findings = p.compare(ctx, d, false)
		}
	}
	p.create(ctx, d, findings)
	for _, f := range findings {
		if f.Status == Missing && f.Err == nil {
			restored = append(restored, f.Name)
		}
	}
	if rebind || len(restored) > 0 {
		err = p.bind(ctx, d, findings)
	}
	return restored, errors.Join(problems(ctx, findings), err)
}

type object struct{ kind, name string }

// declarable lets exchanges and queues share their handling.
type declarable struct {
	object
	role             Role
	external         bool
	inspect, declare func(context.Context) error
}

func (p *Plan) objects(d Declarer) []declarable {
	objects := make([]declarable, 0, len(p.Exchanges)+len(p.Queues))
	for _, e := range p.Exchanges {
		objects = append(objects, declarable{
			object{"exchange", e.Name}, e.Role, e.External,
			func(ctx context.Context) error { return d.InspectExchange(ctx, e.Name) },
			func(ctx context.Context) error { return d.DeclareExchange(ctx, e) },
		})
	}
	for _, q := range p.Queues {
		objects = append(objects, declarable{
			object{"queue", q.Name}, q.Role, q.External,
			func(ctx context.Context) error { _, err := d.InspectQueue(ctx, q.Name); return err },
			func(ctx context.Context) error { return declareQueue(ctx, d, q) },
		})
	}
	return objects
}

// compare finds whether o exists and, if thorough, whether its settings match.
func (o declarable) compare(ctx context.Context, thorough bool) Finding {
	f := Finding{Kind: o.kind, Name: o.name, Role: o.role, Status: Present}
	look := o.inspect
	if o.external {
		look = o.declare
	}
	err := look(ctx)
	switch {
	case errors.Is(err, ErrNotFound):
		f.Status = Missing
		if o.external {
			f.Err = fmt.Errorf("%w, and declaring it is switched off", err)
		}
		return f
	case errors.Is(err, ErrAccessRefused) && (o.external || !thorough):
		f.Status = Unknown // some brokers want the configure permission even to look
		return f
	case err == nil && thorough && !o.external:
		err = o.declare(ctx) // changes nothing, since it exists
	}
	_, conflict := errors.AsType[*ConflictError](err)
	switch {
	case err == nil:
	case conflict:
		f.Status, f.Err = Conflicting, err
	case errors.Is(err, ErrAccessRefused) && o.role == RoleDelay:
		f.Status = Unknown // shared objects that an administrator made
	default:
		f.Status, f.Err = Unknown, o.explain(err)
	}
	return f
}

func (o declarable) explain(err error) error {
	switch {
	case errors.Is(err, ErrLimit) && o.role == RoleDelay:
		return fmt.Errorf("%w, or set Delays to false: retries wait in %d shared queues, and one more for each of yours", err, len(ladderPlan().Queues))
	case !errors.Is(err, ErrAccessRefused):
		return err
	case o.role == RoleDelay:
		return fmt.Errorf("%w; retries wait in the %s* objects: allow them, have an administrator declare the topology, or set Delays to false", err, delayPrefix)
	default:
		return fmt.Errorf("%w; allow it, or mark the %s External", err, o.kind)
	}
}

// create declares the missing objects, recording failures in their findings.
func (p *Plan) create(ctx context.Context, d Declarer, findings []Finding) {
	objects := p.objects(d)
	create := func(i int, o declarable) {
		if findings[i].Status == Missing && !o.external {
			findings[i].Err = o.explain(o.declare(ctx))
		}
	}
	each(objects[:len(p.Exchanges)], create)
	// A new quorum queue takes a second to be saved. All are declared at once, so
	// that a topology pays for that only once.
	var queues sync.WaitGroup
	for i := len(p.Exchanges); i < len(objects); i++ {
		queues.Go(func() { create(i, objects[i]) })
	}
	queues.Wait()
}

func (p *Plan) bind(ctx context.Context, d Declarer, findings []Finding) error {
	madeDelays := slices.ContainsFunc(findings, func(f Finding) bool { return f.Role == RoleDelay && f.Status == Missing })
	errs := make([]error, len(p.Bindings))
	each(p.Bindings, func(i int, b BindingSpec) {
		if b.External {
			return
		}
		err := d.Bind(ctx, b)
		// Whoever made the shared delay objects bound them too.
		if shared := b.Role == RoleDelay && !madeDelays; !shared || !errors.Is(err, ErrAccessRefused) {
			errs[i] = err
		}
	})
	if err := summary(ctx, errs); err != nil {
		return err // a retired binding may still be the only way to its queue
	}
	return p.unbindRetired(ctx, d)
}

func (p *Plan) unbindRetired(ctx context.Context, d Declarer) error {
	errs := make([]error, len(p.Retired))
	each(p.Retired, func(i int, b BindingSpec) {
		if !b.External {
			errs[i] = d.Unbind(ctx, b)
		}
	})
	return summary(ctx, errs)
}

// problems joins the findings' errors. The delay objects fail alike, so the
// first speaks for them all.
func problems(ctx context.Context, findings []Finding) error {
	var errs, delays []error
	for _, f := range findings {
		switch {
		case f.Err == nil:
		case f.Role == RoleDelay:
			delays = append(delays, f.Err)
		default:
			errs = append(errs, f.Err)
		}
	}
	if len(delays) > 1 {
		delays = []error{fmt.Errorf("%w (and %d more delay objects)", delays[0], len(delays)-1)}
	}
	return summary(ctx, append(errs, delays...))
}

func summary(ctx context.Context, errs []error) error {
	err := errors.Join(errs...)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("declaring the topology: %w", ctx.Err())
	}
	return err
}

// each calls f for every item, a few at a time: declaring mostly waits on the
// broker's disk.
func each[T any](items []T, f func(int, T)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(8, len(items)) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
				f(i, items[i])
			}
		})
	}
	wg.Wait()
}
