package main

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
)

// client is one library, set up one way.
type client interface {
	// publisher returns a function that sends n persistent copies of body and
	// waits for their confirms. It is called from many goroutines.
	publisher(q *queues) (publish func(queue string, body []byte, n int), done func())

	// consume calls handle for each message, on at least this many workers a
	// queue, until ctx ends.
	consume(ctx context.Context, q *queues, workers int, handle func())
}

// warrenClient is Warren at its defaults, with the standard middleware.
type warrenClient struct {
	publishing []broker.PublishMiddleware // beyond Outgoing
	options    []warren.RouteOption
	// route, if set, replaces the plain handler.
	route func(r *warren.Router, queue string, handle func(), opts []warren.RouteOption)
}

func (c warrenClient) dial(q *queues) *broker.Conn {
	return rig.Must(broker.Dial(q.ctx, q.url, broker.Disposable(), broker.Use(c.publishing...), broker.Use(middleware.Outgoing()...)))
}

func (c warrenClient) publisher(q *queues) (func(string, []byte, int), func()) {
	b := c.dial(q)
	return func(queue string, body []byte, n int) {
		msgs := make([]*broker.Message, n)
		for i := range msgs {
			msgs[i] = &broker.Message{RoutingKey: queue, Body: body}
		}
		rig.Check(b.Publish(q.ctx, msgs...))
	}, func() { rig.Check(b.Close()) }
}

func (c warrenClient) consume(ctx context.Context, q *queues, workers int, handle func()) {
	b := c.dial(q)
	defer b.Close()
	r := warren.NewRouter(b, q.config)
	r.Use(middleware.Standard()...)
	opts := append([]warren.RouteOption{warren.Concurrency(workers)}, c.options...)
	for _, name := range q.names {
		if c.route != nil {
			c.route(r, name, handle, opts)
			continue
		}
		r.HandleFunc(name, func(context.Context, *warren.Message) error {
			handle()
			return nil
		}, opts...)
	}
	rig.Check(r.Run(ctx))
}

// watermillClient uses the subscriber and publisher directly, which is Watermill
// at its fastest: no router and no middleware.
type watermillClient struct{ prefetch, subscribers, pool int }

// declared leaves the queues as they are.
type declared struct{ *wamqp.DefaultTopologyBuilder }

func (declared) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

func (c watermillClient) config(q *queues) wamqp.Config {
	config := wamqp.NewDurableQueueConfig(q.url)
	config.TopologyBuilder = declared{}
	config.Consume.Qos.PrefetchCount = max(c.prefetch, 1)
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, c.pool
	return config
}

func (c watermillClient) publisher(q *queues) (func(string, []byte, int), func()) {
	p := rig.Must(wamqp.NewPublisher(c.config(q), watermill.NopLogger{}))
	return func(queue string, body []byte, n int) {
		msgs := make([]*message.Message, n)
		for i := range msgs {
			msgs[i] = message.NewMessage(watermill.NewUUID(), body)
		}
		rig.Check(p.Publish(queue, msgs...))
	}, func() { rig.Check(p.Close()) }
}

func (c watermillClient) consume(ctx context.Context, q *queues, workers int, handle func()) {
	s := rig.Must(wamqp.NewSubscriber(c.config(q), watermill.NopLogger{}))
	var wg sync.WaitGroup
	for _, name := range q.names {
		for range max(workers, c.subscribers) {
			messages := rig.Must(s.Subscribe(ctx, name))
			wg.Go(func() {
				for m := range messages {
					handle()
					m.Ack()
				}
			})
		}
	}
	wg.Wait()
	rig.Check(s.Close())
}

// plainClient is amqp091 with nothing on top. Without acknowledgements it shows
// what the broker can deliver.
type plainClient struct{ acks bool }

func (plainClient) publisher(q *queues) (func(string, []byte, int), func()) {
	conn := rig.Must(amqp.Dial(q.url))
	ch := rig.Must(conn.Channel())
	rig.Check(ch.Confirm(false))
	return func(queue string, body []byte, n int) {
		confirms := make([]*amqp.DeferredConfirmation, n)
		for i := range confirms {
			confirms[i] = rig.Must(ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}))
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				panic(errors.New("the broker refused a message"))
			}
		}
	}, func() { rig.Check(conn.Close()) }
}

func (c plainClient) consume(ctx context.Context, q *queues, workers int, handle func()) {
	conn := rig.Must(amqp.Dial(q.url))
	var wg sync.WaitGroup
	for _, name := range q.names {
		ch := rig.Must(conn.Channel())
		deliveries := rig.Must(ch.Consume(name, "", !c.acks, false, false, false, nil))
		for range workers {
			wg.Go(func() {
				for d := range deliveries {
					if handle(); c.acks {
						_ = d.Ack(false) // the last may meet the close
					}
				}
			})
		}
	}
	<-ctx.Done()
	rig.Check(conn.Close())
	wg.Wait()
}
