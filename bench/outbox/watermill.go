package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/bench/internal/rig"
)

// schema is one of Watermill's two table layouts.
type schema struct {
	wsql.SchemaAdapter
	wsql.OffsetsAdapter
}

var (
	offsets    = schema{wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}, wsql.DefaultPostgreSQLOffsetsAdapter{}}
	queueTable = schema{wsql.PostgreSQLQueueSchema{SubscribeBatchSize: 1000}, wsql.PostgreSQLQueueOffsetsAdapter{}}
)

// watermill runs the forwarder, tuned: batches of 1000 and not 100, a poll of
// 10 ms and not a second, no ack deadline, pgx's own pool, pooled channels, no
// log, and fresh statistics. A forwarder waits for each confirm before it takes
// the next message, so the one way to go faster is to spread the messages over
// several tables, with a forwarder for each.
func (l *lab) watermill(s schema, tables int) func(string, int) func(context.Context) {
	return func(queue string, n int) func(context.Context) {
		log := watermill.NopLogger{}
		pool := rig.Must(pgxpool.New(l.ctx, fmt.Sprint(l.databaseURL, "&pool_max_conns=", tables+1)))
		config := wamqp.NewDurableQueueConfig(l.amqpURL)
		config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, tables
		out := rig.Must(wamqp.NewPublisher(config, log))

		var forwarders []*forwarder.Forwarder
		var topics []string
		for table := range tables {
			topic := rand.Text()
			in := rig.Must(wsql.NewSubscriber(wsql.BeginnerFromPgx(pool), wsql.SubscriberConfig{
				SchemaAdapter: s.SchemaAdapter, OffsetsAdapter: s.OffsetsAdapter, PollInterval: 10 * time.Millisecond, AckDeadline: new(time.Duration(0)),
			}, log))
			rig.Check(in.SubscribeInitialize(topic))
			writer := forwarder.NewPublisher(rig.Must(wsql.NewPublisher(wsql.BeginnerFromPgx(pool), wsql.PublisherConfig{SchemaAdapter: s.SchemaAdapter}, log)),
				forwarder.PublisherConfig{ForwarderTopic: topic})
			var msgs []*message.Message
			for i := table; i < n; i += tables {
				msgs = append(msgs, message.NewMessage(watermill.NewUUID(), body))
			}
			for batch := range slices.Chunk(msgs, 1000) {
				rig.Check(writer.Publish(queue, batch...))
			}
			l.exec(`ANALYZE "watermill_` + topic + `"`)
			topics = append(topics, topic)
			forwarders = append(forwarders, rig.Must(forwarder.NewForwarder(in, out, log, forwarder.Config{ForwarderTopic: topic})))
		}
		return func(ctx context.Context) {
			// A cancelled context would roll back the last batch and have it sent again.
			var g errgroup.Group
			for _, f := range forwarders {
				g.Go(func() error { return f.Run(context.WithoutCancel(ctx)) })
			}
			<-ctx.Done()
			for _, f := range forwarders {
				g.Go(f.Close)
			}
			rig.Check(g.Wait())
			rig.Check(out.Close())
			pool.Close()
			for _, topic := range topics {
				l.exec(`DROP TABLE "watermill_` + topic + `"`)
			}
		}
	}
}
