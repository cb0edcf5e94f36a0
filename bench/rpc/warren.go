package main

import (
	"context"
	"log/slog"

	"github.com/warren/warren"
	"github.com/warren/warren/bench/internal/rig"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
)

// startWarren uses the defaults and the standard middleware. Requests and replies
// are confirmed.
func startWarren(ctx context.Context, url, queue string) (callFunc, func()) {
	dial := func() *broker.Conn { return rig.Must(broker.Dial(ctx, url, broker.Use(middleware.Outgoing()...))) }
	server, caller := dial(), dial()
	config := topology.Config{Queues: map[string]topology.Queue{queue: {External: new(true), Type: topology.QueueType(*queueType)}}}
	r := warren.NewRouter(server, config, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Use(middleware.Standard()...)
	r.Handle(queue, rpc.Handler(server, double), warren.Concurrency(*callers))
	stopServer := serve(ctx, r.Run, r.Ready())

	client := rpc.NewClient(caller)
	call := func(ctx context.Context, q question) (answer, error) {
		return rpc.Call[answer](ctx, client, broker.Message{RoutingKey: queue}, q)
	}
	return call, func() {
		rig.Check(client.Close())
		stopServer()
		rig.Check(caller.Close())
		rig.Check(server.Close())
	}
}

// serve starts run, and waits until it is ready.
func serve(ctx context.Context, run func(context.Context) error, ready <-chan struct{}) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case <-ready:
	case err := <-done:
		panic(err)
	}
	return func() {
		cancel()
		rig.Check(<-done)
	}
}
