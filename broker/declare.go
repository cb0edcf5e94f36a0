package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/topology"
)

// DeclareExchange implements [topology.Declarer].
func (c *Conn) DeclareExchange(ctx context.Context, e topology.ExchangeSpec) error {
	if e.External {
		return c.InspectExchange(ctx, e.Name)
	}
	return c.manage(ctx, "exchange", e.Name, e.Arguments, func(ch *amqp.Channel, args amqp.Table) error {
		return ch.ExchangeDeclare(e.Name, string(e.Type), e.Durable, e.AutoDelete, e.Internal, false, args)
	})
}

// DeclareQueue implements [topology.Declarer]. If it makes a quorum queue, it
// waits a little over a second for the broker to save it.
func (c *Conn) DeclareQueue(ctx context.Context, q topology.QueueSpec) error {
	if q.External {
		_, err := c.InspectQueue(ctx, q.Name)
		return err
	}
	s, err := c.consuming.session(ctx)
	if err != nil {
		return describe("queue", q.Name, err)
	}
	fitted := release.FitQueue(s.version, q)
	err = c.declareAndSave(ctx, q, func() error { return c.declareQueue(ctx, fitted) })
	if conflict, ok := errors.AsType[*topology.ConflictError](err); ok && conflict.Argument == "durable" && fitted.Durable != q.Durable {
		fitted.Durable = q.Durable // this broker has been set to allow it
		return c.declareQueue(ctx, fitted)
	}
	return err
}

func (c *Conn) declareQueue(ctx context.Context, q topology.QueueSpec) error {
	return c.manage(ctx, "queue", q.Name, q.Arguments, func(ch *amqp.Channel, args amqp.Table) error {
		_, err := ch.QueueDeclare(q.Name, q.Durable, q.AutoDelete, q.Exclusive, false, args)
		return err
	})
}

// Bind implements [topology.Declarer].
func (c *Conn) Bind(ctx context.Context, b topology.BindingSpec) error {
	if err := c.newQueues.awaitSaved(ctx, b.Queue); err != nil {
		return err
	}
	return c.manageBinding(ctx, b, func(ch *amqp.Channel, args amqp.Table) error {
		if b.Queue == "" {
			return ch.ExchangeBind(b.ToExchange, b.RoutingKey, b.Exchange, false, args)
		}
		return ch.QueueBind(b.Queue, b.RoutingKey, b.Exchange, false, args)
	})
}

// Unbind implements [topology.Declarer].
func (c *Conn) Unbind(ctx context.Context, b topology.BindingSpec) error {
	return c.manageBinding(ctx, b, func(ch *amqp.Channel, args amqp.Table) error {
		if b.Queue == "" {
			return ch.ExchangeUnbind(b.ToExchange, b.RoutingKey, b.Exchange, false, args)
		}
		return ch.QueueUnbind(b.Queue, b.RoutingKey, b.Exchange, args)
	})
}

func checkBinding(b topology.BindingSpec) error {
	if len(b.RoutingKey) > field.MaxName || !utf8.ValidString(b.RoutingKey) {
		return fmt.Errorf("binding with key %.64q: a key must be at most %d bytes of UTF-8", b.RoutingKey, field.MaxName)
	}
	return checkName("binding from exchange", cmp.Or(b.Exchange, topology.DefaultExchangeName))
}

func (c *Conn) manageBinding(ctx context.Context, b topology.BindingSpec, f func(*amqp.Channel, amqp.Table) error) error {
	if err := checkBinding(b); err != nil {
		return err
	}
	kind := fmt.Sprintf("binding from %q to", b.Exchange)
	return c.manage(ctx, kind, cmp.Or(b.Queue, b.ToExchange), b.Arguments, f)
}

// InspectExchange implements [topology.Declarer].
func (c *Conn) InspectExchange(ctx context.Context, name string) error {
	if name == "" {
		return nil // the default exchange always exists, and may not be asked about
	}
	return c.manage(ctx, "exchange", name, nil, func(ch *amqp.Channel, _ amqp.Table) error {
		return ch.ExchangeDeclarePassive(name, "", false, false, false, false, nil)
	})
}

// InspectQueue implements [topology.Declarer].
func (c *Conn) InspectQueue(ctx context.Context, name string) (topology.QueueState, error) {
	if err := checkName("queue", name); err != nil {
		return topology.QueueState{}, err
	}
	consumers := c.subscriptions.to(name)
	q, err := do(ctx, c.consuming, func(s *session) (amqp.Queue, error) {
		return withChannel(ctx, s, func(ch *amqp.Channel) (amqp.Queue, error) {
			return ch.QueueDeclarePassive(name, false, false, false, false, nil)
		})
	})
	if err = describe("queue", name, err); errors.Is(err, topology.ErrNotFound) {
		endOrphans(consumers)
	}
	return topology.QueueState{Messages: q.Messages, Consumers: q.Consumers}, err
}

// checkObject refuses a name or arguments that cannot be sent, and returns the arguments as they are sent.
func checkObject(kind, name string, args map[string]any) (amqp.Table, error) {
	table, size, err := field.Normalize[amqp.Table, amqp.Decimal](args)
	if size > defaultFrameSize/2 {
		err = errors.New("its arguments are too large")
	}
	return table, cmp.Or(checkName(kind, name), describe(kind, name, err))
}

func (c *Conn) manage(ctx context.Context, kind, name string, args map[string]any, f func(*amqp.Channel, amqp.Table) error) error {
	table, err := checkObject(kind, name, args)
	if err != nil {
		return err
	}
	_, err = do(ctx, c.consuming, func(s *session) (struct{}, error) {
		return withChannel(ctx, s, func(ch *amqp.Channel) (struct{}, error) { return struct{}{}, f(ch, table) })
	})
	return describe(kind, name, err)
}

// checkName refuses a name that would end the connection or be misread, as an
// empty one is for "the last queue declared".
func checkName(kind, name string) error {
	if name == "" || len(name) > field.MaxName || !field.OneLine(name) {
		return fmt.Errorf("%s %.64q: a name must be 1 to %d bytes, on one line of UTF-8", kind, name, field.MaxName)
	}
	return nil
}

// The broker cuts its text at 255 bytes, so the values may be missing.
var (
	inequivalent = regexp.MustCompile(`inequivalent arg '([^']*)'(?:.*?: received (.*?)(?: but current is (.*))?$)?`)
	typedValue   = regexp.MustCompile(`^(?:the value )?'(.*?)'(?: of type '\w+')?$`)
)

var objectLimit = regexp.MustCompile(`\b(?:queue|exchange) limit .* is reached`)

// describe names the object that err is about.
func describe(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.PreconditionFailed {
		if m := inequivalent.FindStringSubmatch(e.Reason); m != nil {
			value := func(s string) string { return cmp.Or(typedValue.ReplaceAllString(s, `"$1"`), "(not told)") }
			return &topology.ConflictError{Kind: kind, Name: name, Argument: m[1], Want: value(m[2]), Have: value(m[3])}
		}
	}
	return fmt.Errorf("%s %q: %w", kind, name, classify(err))
}

// classify gives the broker's refusals the errors that callers test for.
func classify(err error) error {
	e, ok := errors.AsType[*amqp.Error](err)
	if !ok || !e.Server {
		return err
	}
	_, reason, _ := strings.Cut(e.Reason, " - ")
	switch {
	case strings.Contains(reason, "transient_nonexcl_queues"):
		return errors.New("this broker refuses a queue that is neither durable nor exclusive; " +
			"make it durable, or set deprecated_features.permit.transient_nonexcl_queues = true on the broker")
	case objectLimit.MatchString(reason):
		return fmt.Errorf("%w (%s); delete what is unused, or raise the limit (for a vhost's queues, its max-queues)", topology.ErrLimit, reason)
	case strings.Contains(reason, "exchange type 'x-delayed-message'"):
		return errors.New("the broker lacks the plugin for the type x-delayed-message, which RabbitMQ 4.3 cannot run; Message.Delay needs no plugin")
	}
	switch e.Code {
	case amqp.NotFound:
		return fmt.Errorf("%w (%s)", topology.ErrNotFound, reason)
	case amqp.AccessRefused:
		return fmt.Errorf("%w (%s)", topology.ErrAccessRefused, reason)
	case amqp.ResourceLocked:
		return fmt.Errorf("%w (%s)", topology.ErrLocked, reason)
	}
	return err
}
