package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/topology"
)

var (
	errReserved        = fmt.Errorf(`%w (the prefix "amq." is reserved)`, topology.ErrAccessRefused)
	errDefaultExchange = fmt.Errorf("%w (the default exchange cannot be bound)", topology.ErrAccessRefused)
)

// DeclareExchange implements [topology.Declarer].
func (b *Broker) DeclareExchange(ctx context.Context, e topology.ExchangeSpec) error {
	if e.External {
		return b.InspectExchange(ctx, e.Name)
	}
	return b.manage(ctx, "exchange", e.Name, e.Arguments, func(args map[string]any) error {
		e.Arguments = args
		if !slices.Contains([]topology.ExchangeType{topology.Direct, topology.Fanout, topology.Topic, topology.Headers}, e.Type) {
			return unsupported("exchanges of type %q", e.Type)
		}
		if have := b.exchanges[e.Name]; have != nil {
			return conflict("exchange", e.Name, exchangeSettings(e), exchangeSettings(have.ExchangeSpec))
		}
		if strings.HasPrefix(e.Name, "amq.") {
			return errReserved
		}
		b.exchanges[e.Name] = newExchange(e)
		return nil
	})
}

// DeclareQueue implements [topology.Declarer].
func (b *Broker) DeclareQueue(ctx context.Context, q topology.QueueSpec) error {
	if q.External {
		_, err := b.InspectQueue(ctx, q.Name)
		return err
	}
	q = release.FitQueue(b.version.String(), q) // as a broker.Conn does
	return b.manage(ctx, "queue", q.Name, q.Arguments, func(args map[string]any) error {
		q.Arguments = args
		if have := b.queues[q.Name]; have != nil {
			if have.spec.Exclusive != q.Exclusive || have.lockedAgainst(b) {
				return topology.ErrLocked
			}
			have.use()
			quorum := have.rules.quorum
			return conflict("queue", q.Name, b.queueSettings(q, quorum), b.queueSettings(have.spec, quorum))
		}
		if strings.HasPrefix(q.Name, "amq.") {
			return errReserved
		}
		err := b.checkQueue(q)
		if err == nil {
			b.queues[q.Name] = newQueue(b, q)
		}
		return err
	})
}

// Bind implements [topology.Declarer].
func (b *Broker) Bind(ctx context.Context, spec topology.BindingSpec) error {
	kind := fmt.Sprintf("binding from %q to", spec.Exchange)
	return b.manage(ctx, kind, cmp.Or(spec.Queue, spec.ToExchange), spec.Arguments, func(args map[string]any) error {
		source, to := b.exchanges[spec.Exchange], b.bindingTo(spec, args)
		switch {
		case len(spec.RoutingKey) > field.MaxName:
			return fmt.Errorf("the key is over %d bytes", field.MaxName)
		case spec.Exchange == "":
			return errDefaultExchange
		case source == nil:
			return fmt.Errorf("the source %w", topology.ErrNotFound)
		case to.queue == nil && to.exchange == nil:
			return fmt.Errorf("the destination %w", topology.ErrNotFound)
		case to.queue != nil && to.queue.lockedAgainst(b):
			return topology.ErrLocked
		}
		if err := b.version.checkBinding(source.Type, spec.RoutingKey); err != nil {
			return err
		}
		return source.bind(spec.RoutingKey, to)
	})
}

// Bindings returns all bindings but those of the default exchange. RabbitMQ tells
// them only through its management API, so package migrate takes this in its place.
func (b *Broker) Bindings(ctx context.Context) (all []topology.BindingSpec, err error) {
	err = b.do(ctx, func() error {
		for _, source := range slices.Sorted(maps.Keys(b.exchanges)) {
			bindings := b.exchanges[source].bindings
			for _, key := range slices.Sorted(maps.Keys(bindings)) {
				for _, to := range bindings[key] {
					spec := topology.BindingSpec{Exchange: source, RoutingKey: key, Arguments: cloneTable(to.arguments)}
					if to.queue != nil {
						spec.Queue = to.queue.spec.Name
					} else {
						spec.ToExchange = to.exchange.Name
					}
					all = append(all, spec)
				}
			}
		}
		return nil
	})
	return all, err
}

// bindingTo looks up the destination of spec, which may not exist.
func (b *Broker) bindingTo(spec topology.BindingSpec, args map[string]any) binding {
	if spec.Queue == "" {
		return binding{exchange: b.exchanges[spec.ToExchange], arguments: args}
	}
	return binding{queue: b.queues[spec.Queue], arguments: args}
}

// InspectExchange implements [topology.Declarer].
func (b *Broker) InspectExchange(ctx context.Context, name string) error {
	if name == "" {
		return nil // the default exchange always exists
	}
	return b.manage(ctx, "exchange", name, nil, func(map[string]any) error {
		if b.exchanges[name] == nil {
			return topology.ErrNotFound
		}
		return nil
	})
}

// InspectQueue implements [topology.Declarer].
func (b *Broker) InspectQueue(ctx context.Context, name string) (state topology.QueueState, err error) {
	err = b.withQueue(ctx, name, func(q *queue) error {
		state.Messages = q.ready.count
		for _, c := range q.consumers {
			if c.window > 0 { // a suspended one does not count
				state.Consumers++
			}
		}
		return nil
	})
	return state, err
}

func (b *Broker) withQueue(ctx context.Context, name string, f func(*queue) error) error {
	return b.manage(ctx, "queue", name, nil, func(map[string]any) error {
		q := b.queues[name]
		if q == nil {
			return topology.ErrNotFound
		} else if q.lockedAgainst(b) {
			return topology.ErrLocked
		}
		q.use()
		return f(q)
	})
}

// manage runs f, with a private copy of args, as a step that concerns one object.
func (b *Broker) manage(ctx context.Context, kind, name string, args map[string]any, f func(args map[string]any) error) error {
	if name == "" || len(name) > field.MaxName {
		return fmt.Errorf("%s %.64q: a name must be 1 to %d bytes", kind, name, field.MaxName)
	}
	args, _, err := field.Normalize[map[string]any, broker.Decimal](args)
	if err == nil {
		err = b.do(ctx, func() error { return f(cloneTable(args)) })
	}
	if _, named := errors.AsType[*topology.ConflictError](err); err == nil || named {
		return err
	}
	return fmt.Errorf("%s %q: %w", kind, name, err)
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: the memory broker has no %s; use RabbitMQ", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

// setting is a flag or argument that a second declaration must repeat.
type setting struct {
	name  string
	value any // nil if absent
}

func (s setting) String() string {
	if s.value == nil {
		return "none"
	}
	return fmt.Sprintf(`"%v"`, s.value)
}

func exchangeSettings(e topology.ExchangeSpec) []setting {
	return []setting{
		{"type", e.Type}, {"durable", e.Durable}, {"auto_delete", e.AutoDelete}, {"internal", e.Internal},
		{"alternate-exchange", e.Arguments["alternate-exchange"]},
	}
}

// queueSettings lists what a quorum or classic queue compares.
func (v *vhost) queueSettings(q topology.QueueSpec, quorum bool) []setting {
	settings := []setting{{"durable", q.Durable && !q.Exclusive}, {"auto_delete", q.AutoDelete}, {"x-queue-type", typeOf(q)}}
	for _, a := range v.version.arguments() {
		if a.appliesTo(quorum) {
			settings = append(settings, setting{a.name, q.Arguments[a.name]})
		}
	}
	return settings
}

// conflict reports the first difference, if any.
func conflict(kind, name string, want, have []setting) error {
	for i := range want {
		if w, h := want[i].String(), have[i].String(); w != h {
			return &topology.ConflictError{Kind: kind, Name: name, Argument: want[i].name, Want: w, Have: h}
		}
	}
	return nil
}
