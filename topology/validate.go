package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
)

// FieldError is one mistake in a [Config].
type FieldError struct {
	Kind    string // "exchange", "queue", "binding" or "requeue"
	ID      string
	Field   string // as spelled in Go
	Problem string
}

func (e *FieldError) Error() string {
	if e.ID == "" {
		return fmt.Sprintf("%s: %s: %s", e.Kind, e.Field, e.Problem)
	}
	return fmt.Sprintf("%s %q: %s: %s", e.Kind, e.ID, e.Field, e.Problem)
}

// maxTTL is the longest that RabbitMQ accepts.
const maxTTL = 10 * 365 * 24 * time.Hour

const maxPartitions = 256

// checker records the mistakes of one object.
type checker struct {
	errs     *[]error
	kind, id string
}

func (r *resolver) checker(kind, id string) checker { return checker{&r.errs, kind, id} }

func (c checker) that(ok bool, field, format string, args ...any) {
	if ok {
		return
	}
	// The shared dead-letter exchange is checked once for each queue that uses it.
	err := &FieldError{c.kind, c.id, field, fmt.Sprintf(format, args...)}
	if c.kind != "exchange" || !slices.ContainsFunc(*c.errs, func(e error) bool { return e.Error() == err.Error() }) {
		*c.errs = append(*c.errs, err)
	}
}

func (c checker) name(name string) {
	c.that(name != "", "Name", "is empty")
	c.that(len(name) <= field.MaxName, "Name", "is %d bytes, over the limit of %d", len(name), field.MaxName)
	c.that(field.OneLine(name), "Name", "must be one line of UTF-8")
	c.that(!ladder.Owns(name), "Name", "the prefix %q is reserved for Warren's delay queues", delayPrefix)
}

func (c checker) exchange(e ExchangeSpec) {
	c.name(e.Name)
	known := slices.Contains([]ExchangeType{Topic, Direct, Fanout, Headers}, e.Type)
	c.that(known || strings.HasPrefix(string(e.Type), "x-"), "Type",
		"%q is not topic, direct, fanout, headers or a plugin's x- type", e.Type)
	c.that(e.Name != DefaultExchangeName, "Name", "the default exchange cannot be declared or bound")
}

func (c checker) queue(q Queue, spec QueueSpec) {
	c.name(q.Name)
	c.that(spec.External || !strings.HasPrefix(q.Name, "amq."), "Name", `the prefix "amq." is reserved for the broker`)
	// A stream can be declared and bound for other readers, by its argument.
	stream := q.Arguments["x-queue-type"] == "stream"
	c.that(spec.Type == Quorum || spec.Type == Classic || stream, "Type", "%q is not quorum or classic", spec.Type)
	c.that(!stream || spec.DeadLetter == nil, "DeadLetter", "must be false on a stream")
	if spec.Type == Quorum {
		for _, name := range needsClassic(q) {
			c.that(false, name, "a quorum queue cannot have this setting; leave Type unset or make it classic")
		}
	}
	c.that(q.TTL >= 0 && q.TTL <= maxTTL, "TTL", "%v is not between 0 and 10 years", q.TTL)
	c.that(q.MaxLength >= 0, "MaxLength", "is negative")
	c.that(q.MaxBytes >= 0, "MaxBytes", "is negative")
	c.that(q.MaxPriority >= 0 && q.MaxPriority <= 255, "MaxPriority", "%d is not between 0 and 255", q.MaxPriority)
	c.that(q.Partitions == 0 || q.Partitions >= 2 && q.Partitions <= maxPartitions, "Partitions", "%d is not between 2 and %d", q.Partitions, maxPartitions)
	c.that(q.Concurrency >= 0, "Concurrency", "is negative")
	c.that(q.DeliveryLimit >= 0, "DeliveryLimit", "is negative")
	for _, name := range []string{"x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-delivery-limit", "x-consumer-timeout"} {
		if v, set := spec.Arguments[name]; set {
			_, ok := field.Int(v)
			c.that(ok, "Arguments", "%s must be an integer, not the %T %#v", name, v, v)
		}
	}
}

func (c checker) binding(b BindingSpec, source ExchangeSpec) {
	c.that(len(b.RoutingKey) <= field.MaxName, "RoutingKey", "is %d bytes, over the limit of %d", len(b.RoutingKey), field.MaxName)
	if match, set := b.Arguments["x-match"]; set && source.Type == Headers {
		text, _ := match.(string)
		c.that(slices.Contains([]string{"all", "any", "all-with-x", "any-with-x"}, text), "Arguments",
			"x-match is %#v, not all, any, all-with-x or any-with-x", match)
	}
}

// arguments returns args in the types that are sent, less those left out.
func (c checker) arguments(args Arguments) Arguments {
	args = maps.Clone(args)
	maps.DeleteFunc(args, func(_ string, v any) bool { return v == nil })
	if len(args) == 0 {
		return nil
	}
	out, _, err := field.Normalize[map[string]any, field.Decimal](args)
	c.that(err == nil, "Arguments", "%v", err)
	return out
}
