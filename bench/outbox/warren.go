package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/outbox/pgxoutbox"
)

// driver is how the relay reaches PostgreSQL.
type driver int

const (
	onSQL driver = iota
	onPgx
)

// warren runs one relay with its defaults, on a table that holds this many sent rows.
func (l *lab) warren(driver driver, keys, sent int) func(string, int) func(context.Context) {
	return func(queue string, n int) func(context.Context) {
		prefix := fmt.Sprint("sent", sent)
		box := rig.Must(outbox.New(l.db, outbox.PostgreSQL, outbox.Config{Prefix: prefix, OrderBy: func(m *broker.Message) string { return m.Type }}))
		rig.Check(box.Migrate(l.ctx))
		if sent == 0 {
			l.exec("TRUNCATE " + prefix + "_outbox")
		} else { // filled once
			l.exec(fmt.Sprintf(`INSERT INTO %[1]s_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size,
					status, created_at, updated_at, due_at, attempt_at)
				SELECT i, '', 'q', i %% 1000, '{"v":1}', '%[2]s', 256, 'sent', now(), now(), now(), now()
				FROM generate_series(1, %[3]d) i WHERE NOT EXISTS (SELECT FROM %[1]s_outbox)`, prefix, body, sent))
		}
		l.exec("VACUUM ANALYZE " + prefix + "_outbox") // so the statistics know of no backlog, as after a quiet day

		msgs := make([]*broker.Message, n)
		for i := range msgs {
			if msgs[i] = (&broker.Message{RoutingKey: queue, Body: body}); keys > 0 {
				msgs[i].Type = strconv.Itoa(i % keys)
			}
		}
		tx := rig.Must(l.db.BeginTx(l.ctx, nil))
		rig.Check(box.Publish(box.WithTx(l.ctx, tx), msgs...))
		rig.Check(tx.Commit())

		relay, closePool := box, func() {}
		if driver == onPgx {
			pool := rig.Must(pgxpool.New(l.ctx, l.databaseURL))
			rig.Check(pool.Ping(l.ctx))
			relay, closePool = rig.Must(pgxoutbox.New(pool, outbox.Config{Prefix: prefix})).Outbox, pool.Close
		}
		conn := rig.Must(broker.Dial(l.ctx, l.amqpURL))
		return func(ctx context.Context) {
			defer conn.Close()
			defer closePool()
			rig.Check(relay.Relay(ctx, conn))
		}
	}
}
