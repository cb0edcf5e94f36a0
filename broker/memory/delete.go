package memory

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/warren/warren/topology"
)

// Unbind implements [topology.Declarer].
func (b *Broker) Unbind(ctx context.Context, spec topology.BindingSpec) error {
	kind := fmt.Sprintf("binding from %q to", spec.Exchange)
	return b.manage(ctx, kind, cmp.Or(spec.Queue, spec.ToExchange), spec.Arguments, func(args map[string]any) error {
		if spec.Exchange == "" {
			return errDefaultExchange
		}
		source := b.exchanges[spec.Exchange]
		if source == nil {
			return nil
		}
		bindings, gone := source.bindings[spec.RoutingKey], b.bindingTo(spec, args)
		i := slices.IndexFunc(bindings, func(have binding) bool {
			return have.queue == gone.queue && have.exchange == gone.exchange && reflect.DeepEqual(have.arguments, args)
		})
		if i < 0 {
			return nil
		}
		if source.bindings[spec.RoutingKey] = slices.Delete(bindings, i, i+1); len(bindings) == 1 {
			delete(source.bindings, spec.RoutingKey)
		}
		if source.AutoDelete && len(source.bindings) == 0 {
			b.deleteExchange(source)
		}
		return nil
	})
}

// DeleteExchange implements [topology.Declarer].
func (b *Broker) DeleteExchange(ctx context.Context, name string) error {
	return b.manage(ctx, "exchange", name, nil, func(map[string]any) error {
		if strings.HasPrefix(name, "amq.") {
			return errReserved
		}
		if e := b.exchanges[name]; e != nil {
			b.deleteExchange(e)
		}
		return nil
	})
}

func (b *Broker) deleteExchange(e *exchange) {
	delete(b.exchanges, e.Name)
	b.unbind(binding{exchange: e})
}

// DeleteQueue implements [topology.Declarer].
func (b *Broker) DeleteQueue(ctx context.Context, name string) error {
	return b.manage(ctx, "queue", name, nil, func(map[string]any) error {
		if q := b.queues[name]; q != nil {
			q.delete()
		}
		return nil
	})
}

// DeleteEmptyQueue implements [topology.Declarer].
func (b *Broker) DeleteEmptyQueue(ctx context.Context, name string) error {
	return b.manage(ctx, "queue", name, nil, func(map[string]any) error {
		q := b.queues[name]
		if q == nil {
			return nil
		} else if q.ready.count > 0 || len(q.consumers) > 0 {
			return topology.ErrInUse
		}
		q.delete()
		return nil
	})
}
