package main

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bench/internal/rig"
)

// startPlain is the least that works: direct reply-to, no confirms, no mandatory
// flag, and an acknowledgement for each request.
func startPlain(ctx context.Context, url, queue string) (callFunc, func()) {
	const direct = "amq.rabbitmq.reply-to"
	server, caller := rig.Must(amqp.Dial(url)), rig.Must(amqp.Dial(url))
	in, out := rig.Must(server.Channel()), rig.Must(caller.Channel())
	var loops sync.WaitGroup

	rig.Check(in.Qos(4**callers, 0, false))
	requests := rig.Must(in.Consume(queue, "", false, false, false, false, nil))
	for range *callers {
		loops.Go(func() {
			for d := range requests {
				var q question
				rig.Check(json.Unmarshal(d.Body, &q))
				body := rig.Must(json.Marshal(rig.Must(double(ctx, q))))
				rig.Check(in.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: body}))
				_ = d.Ack(false) // the last may meet the close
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
		if err := out.Publish("", queue, false, false, amqp.Publishing{ReplyTo: direct, CorrelationId: id, Body: rig.Must(json.Marshal(q))}); err != nil {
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
