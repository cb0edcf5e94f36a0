package file

import (
	"time"

	"github.com/warren/warren/topology"
)

// keys maps each key of a block to where its value goes: a pointer, the keys of
// an inner block, or entries.
type keys map[string]any

// entries reads a block whose keys are ids.
type entries func(id string, read func(keys))

// milliseconds is a duration that may be a bare number, as it is for the starter.
type milliseconds time.Duration

func byID[T any](m *map[string]T, keysOf func(*T) keys) entries {
	return func(id string, read func(keys)) {
		var entry T
		read(keysOf(&entry))
		if *m == nil {
			*m = map[string]T{}
		}
		(*m)[id] = entry
	}
}

func (doc *document) keys() keys {
	c := &doc.Topology
	return keys{
		"enabled":          &doc.enabled,
		"external":         &c.External,
		"info-headers":     &doc.Info,
		"default-exchange": nameless(exchangeKeys(&c.DefaultExchange)),
		"default-queue":    nameless(queueKeys(&c.DefaultQueue)),
		"exchanges":        byID(&c.Exchanges, exchangeKeys),
		"queues":           byID(&c.Queues, queueKeys),
		"bindings":         byID(&c.Bindings, bindingKeys),
		"dead-letter-config": keys{
			"dead-letter-exchange": exchangeKeys(&c.DeadLetter.Exchange),
			"dead-letter-queue":    nameless(queueKeys(&c.DeadLetter.Queue)),
			"queue-postfix":        &c.DeadLetter.Postfix,
		},
		"re-queue-config": keys{
			"enabled":              &doc.requeue,
			"exchange":             exchangeKeys(&c.Requeue.Exchange),
			"queue":                queueKeys(&c.Requeue.Queue),
			"routing-key":          &c.Requeue.RoutingKey,
			"threshold":            &c.Requeue.Threshold,
			"timeout":              (*milliseconds)(&c.Requeue.Timeout),
			"auto-requeue-enabled": &doc.autoRequeue,
			"cron":                 &c.Requeue.Cron,
			"message-count":        &c.Requeue.MessageCount,
		},
	}
}

// nameless is for templates, whose name nothing would inherit.
func nameless(k keys) keys {
	delete(k, "name")
	return k
}

func exchangeKeys(e *topology.Exchange) keys {
	return keys{
		"name":        &e.Name,
		"type":        (*string)(&e.Type),
		"durable":     &e.Durable,
		"auto-delete": &e.AutoDelete,
		"internal":    &e.Internal,
		"delayed":     &e.Delayed,
		"external":    &e.External,
		"arguments":   &e.Arguments,
	}
}

func queueKeys(q *topology.Queue) keys {
	return keys{
		"name":                   &q.Name,
		"type":                   (*string)(&q.Type),
		"durable":                &q.Durable,
		"auto-delete":            &q.AutoDelete,
		"exclusive":              &q.Exclusive,
		"ttl":                    &q.TTL,
		"max-length":             &q.MaxLength,
		"max-bytes":              &q.MaxBytes,
		"max-priority":           &q.MaxPriority,
		"single-active-consumer": &q.SingleActiveConsumer,
		"partitions":             &q.Partitions,
		"concurrency":            &q.Concurrency,
		"delivery-limit":         &q.DeliveryLimit,
		"dead-letter-enabled":    &q.DeadLetter,
		"dead-letter-to": keys{
			"exchange":    &q.DeadLetterTo.Exchange,
			"routing-key": &q.DeadLetterTo.RoutingKey,
			"queue":       &q.DeadLetterTo.Queue,
		},
		"delays":      &q.Delays,
		"external":    &q.External,
		"arguments":   &q.Arguments,
		"also-accept": &q.AlsoAccept,
	}
}

func bindingKeys(b *topology.Binding) keys {
	return keys{
		"exchange":    &b.Exchange,
		"queue":       &b.Queue,
		"to-exchange": &b.ToExchange,
		"routing-key": &b.RoutingKey,
		"arguments":   &b.Arguments,
		"external":    &b.External,
		"retired":     &b.Retired,
	}
}
