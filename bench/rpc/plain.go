package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
)

// plain is a loop on amqp091 with direct reply-to, which acknowledges each request.
// Without confirms it cannot tell its caller of a full queue, and may acknowledge a
// request whose reply was lost.
type plain struct{ confirms bool }

func (p plain) channel(conn *amqp.Connection) *amqp.Channel {
	ch := rig.Must(conn.Channel())
	if p.confirms {
		rig.Check(ch.Confirm(false))
	}
	return ch
}

func (plain) publish(ch *amqp.Channel, key string, m amqp.Publishing) error {
	confirm, err := ch.PublishWithDeferredConfirm("", key, false, false, m)
	if confirm != nil && !confirm.Wait() {
		return errors.New("a message was not confirmed")
	}
	return err
}

func (p plain) start(ctx context.Context, url, queue string) (callFunc, func()) {
	const direct = "amq.rabbitmq.reply-to"
	server, caller := rig.Must(amqp.Dial(url)), rig.Must(amqp.Dial(url))
	in, out := p.channel(server), p.channel(caller)
	var loops sync.WaitGroup

	rig.Check(in.Qos(4**callers, 0, false))
	requests := rig.Must(in.Consume(queue, "", false, false, false, false, nil))
	for range *callers {
		loops.Go(func() {
			for d := range requests {
				var q question
				rig.Check(json.Unmarshal(d.Body, &q))
				body := rig.Must(json.Marshal(rig.Must(double(ctx, q))))
				// The last ones may meet the close. Any other failure makes a call time out.
				if p.publish(in, d.ReplyTo, amqp.Publishing{CorrelationId: d.CorrelationId, Body: body}) == nil {
					_ = d.Ack(false)
				}
			}
		})
	}

	var waiting sync.Map // from a correlation id to the channel of its call
	replies := rig.Must(out.Consume(direct, "", true, false, false, false, nil))
	loops.Go(func() {
		for d := range replies {
			if reply, ok := waiting.LoadAndDelete(d.CorrelationId); ok {
				reply.(chan []byte) <- d.Body
			}
		}
	})
	call := func(ctx context.Context, q question) (a answer, err error) {
		id, reply := strconv.Itoa(q.N), make(chan []byte, 1)
		waiting.Store(id, reply)
		if err := p.publish(out, queue, amqp.Publishing{ReplyTo: direct, CorrelationId: id, Body: rig.Must(json.Marshal(q))}); err != nil {
			return a, err
		}
		select {
		case body := <-reply:
			err = json.Unmarshal(body, &a)
			return a, err
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
	return call, func() {
		rig.Check(caller.Close())
		rig.Check(server.Close())
		loops.Wait()
	}
}
