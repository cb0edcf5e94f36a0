package topology

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/settings"
)

// A queue's arguments can never change once it exists, so these values are
// part of Warren's stored format.
const (
	defaultDeliveryLimit = 20
	// unreachableLimit stands for "no limit". RabbitMQ 4 spells that -1, which
	// on 3.13 deletes a message at its first return.
	unreachableLimit = 1_000_000_000
	defaultDLX       = "warren.dlx"
	// temporaryDLQ keeps the dead letters of all exclusive and auto-delete queues.
	// Their names often differ for each instance, so one of its own would be left behind.
	temporaryDLQ = "warren.temporary.dlq"
)

// addQueues adds the listed queues and the dead-letter queues they imply.
func (r *resolver) addQueues() {
	ids := slices.Sorted(maps.Keys(r.Queues))
	for _, id := range ids {
		q := r.Queues[id]
		q.Name = cmp.Or(q.Name, id)
		r.Queues[id] = q
	}
	// A listed queue with the name of a generated one takes its place.
	generated := map[string]bool{}
	for _, q := range r.Queues {
		q = settings.Fill(q, r.DefaultQueue)
		if _, listed := r.Queues[q.DeadLetterTo.Queue]; deadLetters(q) {
			generated[r.ownDeadLetterQueue(q)] = true
			generated[q.DeadLetterTo.Queue] = generated[q.DeadLetterTo.Queue] || !listed
		}
	}
	var implied []Queue
	for _, id := range ids {
		q, role := settings.Fill(r.Queues[id], r.DefaultQueue), RoleWork
		if generated[q.Name] || id == r.DefaultQueue.DeadLetterTo.Queue {
			q, role = r.deadLetterQueue(r.Queues[id]), RoleDeadLetter
		}
		route := r.deadLetterRoute(id, q)
		r.addQueue(id, q, role, route)
		if route != nil && route.Queue != "" {
			dlq := Queue{Name: route.Queue}
			if is(q.External) {
				dlq.External = q.External
			}
			implied = append(implied, r.deadLetterQueue(dlq))
		}
	}
	for _, q := range implied {
		if _, exists := r.owners[object{"queue", q.Name}]; !exists {
			route := r.deadLetterRoute(q.Name, q)
			_, listed := r.Queues[q.DeadLetterTo.Queue]
			r.checker("queue", q.Name).that(route == nil || route.Queue == "" || listed,
				"DeadLetterTo.Queue", "%s", unknown("queue", q.DeadLetterTo.Queue, r.Queues))
			r.addQueue(q.Name, q, RoleDeadLetter, route)
		}
	}
	r.refuseDeadLettersWhenFull()
}

// refuseDeadLettersWhenFull keeps a policy that limits the length of queues from
// dropping the oldest dead letters, which is what the broker does by default.
func (r *resolver) refuseDeadLettersWhenFull() {
	targets := map[string]bool{}
	for _, q := range r.plan.Queues {
		if q.DeadLetter != nil {
			targets[q.DeadLetter.Queue] = true
		}
	}
	for i, q := range r.plan.Queues {
		lastStop := q.Role == RoleDeadLetter || targets[q.Name] && q.DeadLetter == nil
		if lastStop && !r.statedOverflow[q.Name] && q.Arguments["x-overflow"] == nil && q.Type != "stream" {
			q = q.with(Arguments{"x-overflow": "reject-publish"})
			q.Former = Arguments{"x-overflow": nil}
			r.plan.Queues[i] = q
		}
	}
}

func temporary(q Queue) bool { return (is(q.Exclusive) || is(q.AutoDelete)) && !is(q.External) }

// ownDeadLetterQueue names the queue for q's dead letters if q names none.
func (r *resolver) ownDeadLetterQueue(q Queue) string {
	name := q.Name + r.DeadLetter.Postfix
	if !temporary(q) || is(r.External) {
		return name
	}
	for _, listed := range r.Queues {
		if listed.Name == name {
			return name
		}
	}
	return temporaryDLQ
}

func (r *resolver) deadLetterQueue(q Queue) Queue {
	if q.Name != temporaryDLQ { // services share that one, so they must all declare it alike
		q = settings.Fill(q, r.DeadLetter.Queue)
	}
	return settings.Fill(q, Queue{DeadLetter: new(q.DeadLetterTo != DeadLetterTarget{})})
}

func deadLetters(q Queue) bool {
	return isOr(q.DeadLetter, !is(q.External) || q.DeadLetterTo != DeadLetterTarget{})
}

// deadLetterRoute decides where q's dead letters go, and adds the exchange and
// binding that take them there.
func (r *resolver) deadLetterRoute(id string, q Queue) *DeadLetterRoute {
	if !deadLetters(q) {
		return nil
	}
	to, check := q.DeadLetterTo, r.checker("queue", id)
	if exchange, ok := q.Arguments["x-dead-letter-exchange"].(string); ok && to == (DeadLetterTarget{}) {
		key, _ := q.Arguments["x-dead-letter-routing-key"].(string)
		return &DeadLetterRoute{Exchange: exchange, RoutingKey: key}
	}
	if key, ok := q.Arguments["x-dead-letter-routing-key"].(string); ok {
		to.RoutingKey = cmp.Or(to.RoutingKey, key)
	}

	var route DeadLetterRoute
	if listed, ok := r.Queues[to.Queue]; ok {
		route.Queue = listed.Name
	} else if to.Queue != "" || to.Exchange == "" || to.RoutingKey == "" {
		route.Queue = cmp.Or(to.Queue, r.ownDeadLetterQueue(q))
	}
	route.RoutingKey = cmp.Or(to.RoutingKey, route.Queue)
	check.that(route.Queue != q.Name, "DeadLetterTo.Queue", "is the queue itself")
	check.that(len(to.RoutingKey) <= field.MaxName, "DeadLetterTo.RoutingKey", "is over %d bytes", field.MaxName)

	exchange, listed := r.exchanges[to.Exchange]
	shared := settings.Fill(r.DeadLetter.Exchange, Exchange{Name: defaultDLX, Type: Direct})
	switch {
	case listed:
	case to.Exchange == DefaultExchangeName,
		to.Exchange == "" && shared.Name == DefaultExchangeName,
		// Nothing says that someone else's queue is bound to Warren's exchange.
		to.Exchange == "" && is(q.External) && r.DeadLetter.Exchange.Name == "":
		check.that(route.Queue == "" || route.RoutingKey == route.Queue, "DeadLetterTo.RoutingKey",
			"must be the queue's name on the default exchange; set DeadLetterTo.Exchange")
		return &route
	case to.Exchange == "":
		exchange = r.addExchange(shared.Name, shared, RoleDeadLetter)
	case is(q.External):
		exchange = r.addExchange(to.Exchange, Exchange{Name: to.Exchange, External: q.External}, RoleDeadLetter)
	default:
		check.that(false, "DeadLetterTo.Exchange", "%s", unknown("exchange", to.Exchange, r.exchanges))
	}
	route.Exchange = exchange.Name
	way := DeadLetterRoute{Exchange: route.Exchange, RoutingKey: route.RoutingKey}
	if other, bound := r.bound[way]; bound {
		check.that(route.Queue == "" || route.Queue == other, "DeadLetterTo.RoutingKey",
			"%q on exchange %q also leads to queue %q, which would get every dead letter meant for %q", way.RoutingKey, way.Exchange, other, route.Queue)
	} else if route.Queue != "" {
		r.bound[way] = route.Queue
		r.plan.Bindings = append(r.plan.Bindings, BindingSpec{
			Exchange: route.Exchange, Queue: route.Queue, RoutingKey: route.RoutingKey,
			External: is(q.External) || is(r.External), Role: RoleDeadLetter,
		})
	}
	return &route
}

func (r *resolver) addQueue(id string, q Queue, role Role, route *DeadLetterRoute) {
	check := r.checker("queue", id)
	spec := QueueSpec{
		ID: id, Name: q.Name, Role: role, DeadLetter: route,
		Durable:    isOr(q.Durable, !is(q.Exclusive)),
		AutoDelete: is(q.AutoDelete),
		Exclusive:  is(q.Exclusive),
		External:   is(q.External) || is(r.External),
		Delays:     isOr(q.Delays, q.Arguments["x-queue-type"] != "stream" && !temporary(q)),
		AlsoAccept: check.arguments(q.AlsoAccept),
		Partitions: q.Partitions, Concurrency: q.Concurrency,
	}
	stated, _ := q.Arguments["x-queue-type"].(string)
	spec.Type = QueueType(strings.ToLower(cmp.Or(stated, string(q.Type))))
	if spec.Type == "" {
		spec.Type = Quorum
		if len(needsClassic(q)) > 0 {
			spec.Type = Classic
		}
	}
	spec.Arguments = check.arguments(settings.Fill(q.Arguments, queueArguments(q, spec.Type, route)))
	spec.SingleActiveConsumer, _ = spec.Arguments["x-single-active-consumer"].(bool)
	if limit, ok := field.Int(spec.Arguments["x-delivery-limit"]); ok && !is(q.External) {
		spec.DeliveryLimit = int(max(limit, 0))
	} else if spec.Type == Quorum {
		spec.DeliveryLimit = cmp.Or(q.DeliveryLimit, defaultDeliveryLimit) // RabbitMQ 4's own default
	}
	if route != nil && route.RoutingKey == temporaryDLQ {
		spec.Former = Arguments{"x-dead-letter-routing-key": q.Name + r.DeadLetter.Postfix}
	}
	_, r.statedOverflow[q.Name] = q.Arguments["x-overflow"]
	check.queue(q, spec)

	key := object{"queue", q.Name}
	other, taken := r.owners[key]
	check.that(!taken, "Name", "%q is also the name of queue %q", q.Name, other)
	r.owners[key] = id
	if _, listed := r.plan.queueByID[id]; !listed {
		r.plan.queueByID[id] = len(r.plan.Queues)
	}
	r.plan.Queues = append(r.plan.Queues, spec)
}

// needsClassic names the fields of q that a quorum queue cannot honour.
func needsClassic(q Queue) (fields []string) {
	for name, set := range map[string]bool{
		"Durable":     !isOr(q.Durable, true),
		"AutoDelete":  is(q.AutoDelete),
		"Exclusive":   is(q.Exclusive),
		"MaxPriority": q.MaxPriority > 0 || q.Arguments["x-max-priority"] != nil,
	} {
		if set {
			fields = append(fields, name)
		}
	}
	slices.Sort(fields)
	return fields
}

func queueArguments(q Queue, kind QueueType, route *DeadLetterRoute) Arguments {
	args := Arguments{"x-queue-type": string(kind)}
	for name, n := range map[string]int64{
		"x-message-ttl":      int64((q.TTL + time.Millisecond - 1) / time.Millisecond),
		"x-max-length":       int64(q.MaxLength),
		"x-max-length-bytes": int64(q.MaxBytes),
		"x-max-priority":     int64(q.MaxPriority),
	} {
		if n > 0 {
			args[name] = n
		}
	}
	if q.MaxLength > 0 || q.MaxBytes > 0 {
		args["x-overflow"] = "reject-publish"
	}
	if is(q.SingleActiveConsumer) {
		args["x-single-active-consumer"] = true
	}
	limit := unreachableLimit
	if route != nil {
		limit = defaultDeliveryLimit
		args["x-dead-letter-exchange"] = route.Exchange
		if route.RoutingKey != "" {
			args["x-dead-letter-routing-key"] = route.RoutingKey
		}
		if kind == Quorum {
			// Without reject-publish the broker quietly falls back to at-most-once.
			args["x-dead-letter-strategy"], args["x-overflow"] = "at-least-once", "reject-publish"
		}
	}
	if exchange, set := q.Arguments["x-dead-letter-exchange"]; set && exchange == nil {
		// The broker refuses the key without the exchange, and would delete at the limit.
		delete(args, "x-dead-letter-routing-key")
		delete(args, "x-dead-letter-strategy")
		limit = unreachableLimit
	}
	if kind == Quorum {
		args["x-delivery-limit"] = int64(cmp.Or(q.DeliveryLimit, limit))
	}
	return args
}
