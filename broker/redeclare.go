package broker

import (
	"cmp"
	"context"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/topology"
)

// maxPipelined is how many commands share one round trip. The broker has
// callTimeout to get through them.
const maxPipelined = 100

// Redeclare declares a plan that is on the broker already, in a round trip for
// each hundred commands. It stops at the first object that is missing or differs,
// without saying which. [topology.Plan.Declare] and Repair try it before they go
// through the objects one by one.
func (c *Conn) Redeclare(ctx context.Context, p *topology.Plan) error {
	s, err := c.consuming.session(ctx)
	if err != nil {
		return err
	}
	// Every object must exist before any is declared, since declaring would create
	// it. Only exclusive queues, which a new connection never finds, are created.
	var exists, matches, creates, binds []command
	const noWait = true
	for _, e := range p.Exchanges {
		if e.External && e.Name == "" {
			continue
		}
		args, err := checkObject("exchange", e.Name, e.Arguments)
		if err != nil {
			return err
		}
		exists = append(exists, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive(e.Name, "", false, false, false, noWait, nil)
		})
		if !e.External {
			matches = append(matches, func(ch *amqp.Channel) error {
				return ch.ExchangeDeclare(e.Name, string(e.Type), e.Durable, e.AutoDelete, e.Internal, noWait, args)
			})
		}
	}
	for _, q := range p.Queues {
		q = release.FitQueue(s.version, q)
		args, err := checkObject("queue", q.Name, q.Arguments)
		if err = cmp.Or(err, c.newQueues.awaitSaved(ctx, q.Name)); err != nil {
			return err
		}
		declare := func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(q.Name, q.Durable, q.AutoDelete, q.Exclusive, noWait, args)
			return err
		}
		if q.Exclusive && !q.External {
			creates = append(creates, declare)
			continue
		}
		exists = append(exists, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclarePassive(q.Name, false, false, false, noWait, nil)
			return err
		})
		if !q.External {
			matches = append(matches, declare)
		}
	}
	for _, b := range p.Bindings {
		if b.External {
			continue
		}
		args, err := checkObject("binding to", cmp.Or(b.Queue, b.ToExchange), b.Arguments)
		if err = cmp.Or(err, checkBinding(b)); err != nil {
			return err
		}
		binds = append(binds, func(ch *amqp.Channel) error {
			if b.Queue == "" {
				return ch.ExchangeBind(b.ToExchange, b.RoutingKey, b.Exchange, noWait, args)
			}
			return ch.QueueBind(b.Queue, b.RoutingKey, b.Exchange, noWait, args)
		})
	}
	for commands := range slices.Chunk(slices.Concat(exists, matches, creates, binds), maxPipelined) {
		_, err := borrow(ctx, s.calls, func(ch channel) (struct{}, error) {
			return struct{}{}, s.pipeline(ch, commands, func() error { return ch.Qos(0, 0, false) }) // any call will do
		})
		if err != nil {
			s.noteChannelLimit(err)
			return classify(err)
		}
	}
	return nil
}
