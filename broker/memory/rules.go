package memory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	never                = time.Duration(math.MaxInt64)
	unlimited            = math.MaxInt
	defaultDeliveryLimit = 20
	maxTTL               = 315_360_000_000 // ten years, in milliseconds

	dropHead         = "drop-head"
	rejectPublish    = "reject-publish"
	rejectPublishDLX = "reject-publish-dlx"
)

// rules is what a queue's arguments ask of it.
type rules struct {
	quorum, singleActive          bool
	ttl, expires, consumerTimeout time.Duration
	maxLength, maxBytes           int
	overflow                      string
	maxPriority                   uint8
	strictPriorities              bool
	deliveryLimit                 int

	deadLetterExchange, deadLetterKey *string
	atLeastOnce                       bool
}

// argument is a queue argument that RabbitMQ checks, and compares when the queue
// is declared again. It accepts and ignores any other.
type argument struct {
	name  string
	only  topology.QueueType // empty if both types take it
	valid func(any) bool
}

var argumentsOf42 = []argument{
	{"x-expires", "", between(1, maxTTL)},
	{"x-message-ttl", "", between(0, maxTTL)},
	{"x-dead-letter-exchange", "", is[string]},
	{"x-dead-letter-routing-key", "", is[string]},
	{"x-dead-letter-strategy", topology.Quorum, oneOf("at-most-once", "at-least-once")},
	{"x-max-length", "", between(0, math.MaxInt64)},
	{"x-max-length-bytes", "", between(0, math.MaxInt64)},
	{"x-max-priority", topology.Classic, between(0, math.MaxUint8)},
	{"x-overflow", "", oneOf(dropHead, rejectPublish, rejectPublishDLX)},
	{"x-single-active-consumer", "", is[bool]},
	{"x-delivery-limit", topology.Quorum, between(math.MinInt64, math.MaxInt64)},

	// These say where and how messages are stored, which changes nothing here.
	{"x-queue-mode", topology.Classic, oneOf("default", "lazy")},
	{"x-queue-version", topology.Classic, between(1, 2)},
	{"x-quorum-initial-group-size", topology.Quorum, between(1, math.MaxInt64)},
	{"x-queue-leader-locator", "", is[string]},
}

var argumentsOf43 = append(slices.Clip(argumentsOf42), argument{"x-consumer-timeout", topology.Quorum, between(1, math.MaxInt64)})

// unmodelled are the prefixes of arguments that streams, plugins or later
// versions of RabbitMQ act on. To ignore them would mislead.
var unmodelled = []string{"x-max-age", "x-stream-", "x-delayed-retry-", "x-message-deduplication"}

func (a argument) appliesTo(quorum bool) bool {
	return a.only == "" || quorum == (a.only == topology.Quorum)
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func oneOf(values ...any) func(any) bool {
	return func(v any) bool { return slices.Contains(values, v) }
}

func between(low, high int64) func(any) bool {
	return func(v any) bool {
		n, ok := field.Int(v)
		return ok && low <= n && n <= high
	}
}

func typeOf(q topology.QueueSpec) topology.QueueType {
	if kind, set := q.Arguments["x-queue-type"]; set {
		return topology.QueueType(fmt.Sprint(kind))
	}
	return topology.Classic
}

// checkQueue returns why RabbitMQ would refuse to make q.
func (v *vhost) checkQueue(q topology.QueueSpec) error {
	kind := typeOf(q)
	switch {
	case kind != topology.Quorum && kind != topology.Classic:
		return unsupported("queues of type %q", kind)
	case kind == topology.Quorum && (!q.Durable || q.AutoDelete || q.Exclusive):
		return errors.New("a quorum queue must be durable, and neither auto-delete nor exclusive")
	case q.Arguments["x-dead-letter-routing-key"] != nil && q.Arguments["x-dead-letter-exchange"] == nil:
		return errors.New("x-dead-letter-routing-key needs x-dead-letter-exchange")
	}
	for name := range q.Arguments {
		if slices.ContainsFunc(unmodelled, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return unsupported("argument %q", name)
		}
	}
	for _, a := range v.version.arguments() {
		switch value, set := q.Arguments[a.name]; {
		case set && !a.appliesTo(kind == topology.Quorum):
			return fmt.Errorf("a %s queue cannot have %s", kind, a.name)
		case set && !a.valid(value):
			return fmt.Errorf("%s cannot be %#v", a.name, value)
		}
	}
	return v.version.checkQueue(q)
}

// rulesOf reads a valid declaration as RabbitMQ would: from its flags, its
// arguments and the policy.
func (v *vhost) rulesOf(q topology.QueueSpec) rules {
	number := func(name string, unset int) int {
		if n, ok := field.Int(q.Arguments[name]); ok {
			return int(min(n, unlimited))
		}
		return unset
	}
	duration := func(name string) time.Duration {
		if ms, ok := field.Int(q.Arguments[name]); ok {
			return time.Duration(min(ms, maxTTL)) * time.Millisecond
		}
		return never
	}
	text := func(name string) *string {
		if s, ok := q.Arguments[name].(string); ok {
			return &s
		}
		return nil
	}
	r := rules{
		quorum:             typeOf(q) == topology.Quorum,
		singleActive:       q.Arguments["x-single-active-consumer"] == true,
		ttl:                duration("x-message-ttl"),
		expires:            duration("x-expires"),
		consumerTimeout:    duration("x-consumer-timeout"),
		maxLength:          number("x-max-length", unlimited),
		maxBytes:           number("x-max-length-bytes", unlimited),
		overflow:           dropHead,
		maxPriority:        uint8(number("x-max-priority", 0)),
		deliveryLimit:      number("x-delivery-limit", cmp.Or(v.policy.DeliveryLimit, defaultDeliveryLimit)),
		deadLetterExchange: text("x-dead-letter-exchange"),
		deadLetterKey:      text("x-dead-letter-routing-key"),
	}
	if overflow := text("x-overflow"); overflow != nil && (!r.quorum || *overflow != rejectPublishDLX) {
		r.overflow = *overflow
	}
	if !r.quorum || r.deliveryLimit < 0 {
		r.deliveryLimit = unlimited
	}
	if r.quorum && v.policy.DeliveryLimit > 0 {
		r.deliveryLimit = min(r.deliveryLimit, v.policy.DeliveryLimit)
	}
	if v.policy.ConsumerTimeout > 0 && (r.quorum || v.version < RabbitMQ43) {
		r.consumerTimeout = min(r.consumerTimeout, v.policy.ConsumerTimeout)
	}
	r.strictPriorities = r.quorum && v.version >= RabbitMQ43
	r.atLeastOnce = q.Arguments["x-dead-letter-strategy"] == "at-least-once" && r.overflow == rejectPublish
	return r
}
