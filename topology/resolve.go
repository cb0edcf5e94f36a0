package topology

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/settings"
)

// Resolve checks c and works out the objects it stands for, without touching a
// broker. The error joins a [*FieldError] for every mistake.
func (c Config) Resolve() (*Plan, error) {
	r := &resolver{
		Config:    c,
		plan:      &Plan{queueByID: map[string]int{}},
		exchanges: map[string]ExchangeSpec{},
		owners:    map[object]string{},
		bound:     map[DeadLetterRoute]string{},

		statedOverflow: map[string]bool{},
	}
	r.Exchanges, r.Queues, r.Bindings = cloned(c.Exchanges), cloned(c.Queues), cloned(c.Bindings)
	r.DefaultExchange.Name, r.DefaultQueue.Name, r.DeadLetter.Queue.Name = "", "", ""
	r.DeadLetter.Postfix = cmp.Or(c.DeadLetter.Postfix, ".dlq")

	r.addRequeue()
	for _, id := range slices.Sorted(maps.Keys(r.Exchanges)) {
		e := settings.Fill(r.Exchanges[id], r.DefaultExchange)
		e.Name = cmp.Or(e.Name, id)
		r.exchanges[id] = r.addExchange(id, e, RoleWork)
	}
	r.addQueues()
	r.addBindings()
	r.addPartitions()
	r.addDelays()
	if len(r.errs) > 0 {
		return nil, errors.Join(r.errs...)
	}
	return r.plan, nil
}

type resolver struct {
	Config
	plan      *Plan
	exchanges map[string]ExchangeSpec    // by id
	owners    map[object]string          // the id that took each name
	bound     map[DeadLetterRoute]string // the queue that each exchange and key lead to
	errs      []error

	statedOverflow map[string]bool // the queues whose Arguments set x-overflow or leave it out
}

func cloned[T any](m map[string]T) map[string]T {
	out := make(map[string]T, len(m))
	maps.Copy(out, m)
	return out
}

func (r *resolver) addRequeue() {
	q := r.Requeue
	if q.Exchange.Name == "" && q.Queue.Name == "" && q.RoutingKey == "" && q.Cron == "" {
		return
	}
	check := r.checker("requeue", "")
	check.that(q.Exchange.Name != "", "Exchange.Name", "is required")
	check.that(q.Queue.Name != "", "Queue.Name", "is required")
	check.that(q.RoutingKey != "", "RoutingKey", "is required")
	check.that(q.Threshold >= 0, "Threshold", "is negative")
	check.that(q.Timeout >= 0, "Timeout", "is negative")
	q.Threshold = cmp.Or(q.Threshold, 3)
	q.Timeout = cmp.Or(q.Timeout, 3*time.Second)
	q.MessageCount = cmp.Or(q.MessageCount, 10)
	r.plan.Requeue = &q

	r.Exchanges[RequeueID], r.Queues[RequeueID] = q.Exchange, q.Queue
	r.Bindings[RequeueID] = Binding{Exchange: RequeueID, Queue: RequeueID, RoutingKey: q.RoutingKey}
}

func (r *resolver) addExchange(id string, e Exchange, role Role) ExchangeSpec {
	spec := ExchangeSpec{
		Name:       e.Name,
		Type:       ExchangeType(strings.ToLower(string(cmp.Or(e.Type, Topic)))),
		Durable:    isOr(e.Durable, true),
		AutoDelete: is(e.AutoDelete),
		Internal:   is(e.Internal),
		External:   is(e.External) || is(r.External) || strings.HasPrefix(e.Name, "amq."),
		Role:       role,
	}
	check := r.checker("exchange", id)
	check.exchange(spec)
	generated := Arguments{}
	if is(e.Delayed) {
		generated["x-delayed-type"] = string(spec.Type)
		spec.Type = "x-delayed-message"
	}
	spec.Arguments = check.arguments(settings.Fill(e.Arguments, generated))

	key := object{"exchange", spec.Name}
	if other, taken := r.owners[key]; taken {
		// Two ids may share an exchange, and the dead-letter exchange may be a listed one.
		first := r.plan.Exchanges[slices.IndexFunc(r.plan.Exchanges, func(e ExchangeSpec) bool { return e.Name == spec.Name })]
		check.that(role == RoleDeadLetter || reflect.DeepEqual(first, spec), "Name",
			"%q is also the name of exchange %q, whose settings differ", spec.Name, other)
		return first
	}
	r.owners[key] = id
	r.plan.Exchanges = append(r.plan.Exchanges, spec)
	return spec
}

func (r *resolver) addBindings() {
	var retired []string
	for _, id := range slices.Sorted(maps.Keys(r.Bindings)) {
		if is(r.Bindings[id].Retired) {
			retired = append(retired, id)
		} else {
			r.plan.Bindings = append(r.plan.Bindings, r.binding(id))
		}
	}
	for _, id := range retired {
		spec, check := r.binding(id), r.checker("binding", id)
		check.that(!is(r.Bindings[id].External), "Retired", "cannot be combined with External, which leaves the binding to someone else")
		check.that(!slices.ContainsFunc(r.plan.Bindings, spec.Same), "Retired", "the topology also makes this binding")
		r.plan.Retired = append(r.plan.Retired, spec)
	}
}

func (r *resolver) binding(id string) BindingSpec {
	b := r.Bindings[id]
	check := r.checker("binding", id)
	source, ok := r.exchanges[b.Exchange]
	check.that(ok, "Exchange", "%s", unknown("exchange", b.Exchange, r.exchanges))
	spec := BindingSpec{
		Exchange:   source.Name,
		RoutingKey: b.RoutingKey,
		Arguments:  check.arguments(b.Arguments),
		External:   is(b.External) || is(r.External),
		Role:       RoleWork,
	}
	switch {
	case (b.Queue == "") == (b.ToExchange == ""):
		check.that(false, "Queue", "set either Queue or ToExchange")
	case b.Queue != "":
		q, ok := r.plan.Queue(b.Queue)
		check.that(ok, "Queue", "%s", unknown("queue", b.Queue, r.Queues))
		spec.Queue = q.Name
	default:
		e, ok := r.exchanges[b.ToExchange]
		check.that(ok, "ToExchange", "%s", unknown("exchange", b.ToExchange, r.exchanges))
		spec.ToExchange = e.Name
	}
	check.binding(spec, source)
	return spec
}

// addDelays adds the delay ladder and its exits. A temporary queue gets its
// exit on first need instead, because the exit would outlive it.
func (r *resolver) addDelays() {
	var targets []string
	needed := false
	for _, q := range r.plan.Queues {
		if q.Delays && q.Role == RoleWork {
			needed = true
			if !q.Exclusive && !q.AutoDelete {
				targets = append(targets, q.Name)
			}
		}
	}
	if needed {
		r.plan.addLadder(is(r.External))
		r.plan.addExits(is(r.External), targets...)
	}
}

// unknown words a bad reference. It is lazy because the list of ids is long.
func unknown[T any](kind, id string, known map[string]T) fmt.Stringer {
	return lazy(func() string {
		ids := slices.Sorted(maps.Keys(known))
		if len(ids) > 10 {
			ids = append(ids[:10], "...")
		}
		return fmt.Sprintf("no %s has the id %q (ids: %s)", kind, id, cmp.Or(strings.Join(ids, ", "), "none"))
	})
}

type lazy func() string

func (l lazy) String() string { return l() }
