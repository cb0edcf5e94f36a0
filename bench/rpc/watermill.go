package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/requestreply"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
)

// replyPath is how replies reach Watermill's callers. It declares its queues, and
// returns the queue and the subscriber for a call.
type replyPath func(ctx context.Context, declare func(queue string), s message.Subscriber, prefix string) (
	queueFor func(question) string, subscriberFor func(requestreply.OperationID) message.Subscriber)

// queuePerCaller is Watermill's own parts at their best. Each call subscribes
// anew, but to a queue that exists and that no other call is using.
func queuePerCaller(_ context.Context, declare func(string), s message.Subscriber, prefix string) (func(question) string, func(requestreply.OperationID) message.Subscriber) {
	name := func(q question) string { return prefix + strconv.Itoa(q.N%*callers) }
	for caller := range *callers {
		declare(name(question{caller}))
	}
	serial := &serialSubscriber{Subscriber: s}
	return name, func(requestreply.OperationID) message.Subscriber { return serial }
}

// serialSubscriber waits for a queue's last subscription to end before it makes
// the next. Otherwise that one could take the new call's reply.
type serialSubscriber struct {
	message.Subscriber
	last sync.Map // from a queue to the messages of its last subscription
}

func (s *serialSubscriber) Subscribe(ctx context.Context, queue string) (<-chan *message.Message, error) {
	if last, ok := s.last.Load(queue); ok {
		<-last.(<-chan *message.Message)
	}
	messages, err := s.Subscriber.Subscribe(ctx, queue)
	s.last.Store(queue, messages)
	return messages, err
}

// sharedSubscription adds what Watermill lacks: subscriptions that last, and a
// table that hands each reply to its call.
func sharedSubscription(ctx context.Context, declare func(string), s message.Subscriber, queue string) (func(question) string, func(requestreply.OperationID) message.Subscriber) {
	declare(queue)
	var waiting sync.Map // from an operation's id to its oneReply
	replies := rig.Must(s.Subscribe(ctx, queue))
	go func() { // it ends when the subscriber is closed
		for m := range replies {
			if call, ok := waiting.LoadAndDelete(m.Metadata.Get(requestreply.OperationIDMetadataKey)); ok {
				call.(oneReply) <- m
			}
			m.Ack()
		}
	}()
	return func(question) string { return queue }, func(id requestreply.OperationID) message.Subscriber {
		call := make(oneReply, 1)
		waiting.Store(string(id), call)
		return call
	}
}

type oneReply chan *message.Message

func (r oneReply) Subscribe(context.Context, string) (<-chan *message.Message, error) { return r, nil }

func (oneReply) Close() error { return nil }

// alreadyDeclared spares Watermill a declaration at each subscription.
type alreadyDeclared struct{ *wamqp.DefaultTopologyBuilder }

func (alreadyDeclared) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

// watermillWith runs the requestreply component, tuned: transient messages, no
// confirms, pooled channels, no log, exclusive classic reply queues, and a handler
// for each caller, since one takes a message at a time.
func watermillWith(path replyPath) func(context.Context, string, string) (callFunc, func()) {
	return func(ctx context.Context, url, queue string) (callFunc, func()) {
		log := watermill.NopLogger{}
		config := wamqp.NewNonDurableQueueConfig(url)
		config.TopologyBuilder = alreadyDeclared{}
		config.Consume.Qos.PrefetchCount, config.Publish.ChannelPoolSize = *callers, *callers
		server, caller := rig.Must(wamqp.NewConnection(config.Connection, log)), rig.Must(wamqp.NewConnection(config.Connection, log))

		ch := rig.Must(caller.Connection().Channel())
		declare := func(name string) { rig.Must(ch.QueueDeclare(name, false, false, true, false, nil)) }
		replies := rig.Must(wamqp.NewSubscriberWithConnection(config, log, caller))
		queueFor, subscriberFor := path(ctx, declare, replies, queue+".replies")
		backend := rig.Must(requestreply.NewPubSubBackend(requestreply.PubSubBackendConfig{
			Publisher: rig.Must(wamqp.NewPublisherWithConnection(config, log, server)),
			SubscriberConstructor: func(p requestreply.PubSubBackendSubscribeParams) (message.Subscriber, error) {
				return subscriberFor(p.OperationID), nil
			},
			GenerateSubscribeTopic: func(p requestreply.PubSubBackendSubscribeParams) (string, error) {
				return queueFor(*p.Command.(*question)), nil
			},
			GeneratePublishTopic: func(p requestreply.PubSubBackendPublishParams) (string, error) {
				return queueFor(*p.Command.(*question)), nil
			},
		}, requestreply.BackendPubsubJSONMarshaler[answer]{}))

		router := rig.Must(message.NewRouter(message.RouterConfig{}, log))
		for i := range *callers {
			processor := rig.Must(cqrs.NewCommandProcessorWithConfig(router, cqrs.CommandProcessorConfig{
				GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return queue, nil },
				SubscriberConstructor: func(cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
					return wamqp.NewSubscriberWithConnection(config, log, server)
				},
				Marshaler: cqrs.JSONMarshaler{},
			}))
			rig.Check(processor.AddHandlers(requestreply.NewCommandHandlerWithResult(fmt.Sprint("double ", i), backend,
				func(ctx context.Context, q *question) (answer, error) { return double(ctx, *q) })))
		}
		stopServer := serve(ctx, router.Run, router.Running())

		bus := rig.Must(cqrs.NewCommandBusWithConfig(rig.Must(wamqp.NewPublisherWithConnection(config, log, caller)), cqrs.CommandBusConfig{
			GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return queue, nil },
			Marshaler:            cqrs.JSONMarshaler{},
		}))
		call := func(ctx context.Context, q question) (answer, error) {
			reply, err := requestreply.SendWithReply(ctx, bus, backend, &q)
			if err != nil {
				return answer{}, err
			}
			return reply.HandlerResult, reply.Error
		}
		return call, func() {
			stopServer()
			rig.Check(replies.Close())
			rig.Check(caller.Close())
			rig.Check(server.Close())
		}
	}
}
