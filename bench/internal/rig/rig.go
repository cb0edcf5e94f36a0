// Package rig is what every benchmark command runs in.
package rig

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/warren/warren/internal/servers"
)

// Main parses the flags and calls run with the broker at $AMQP_URL, or else a
// throwaway one. It exits with an error if a [Check] fails.
func Main(run func(ctx context.Context, url string)) {
	flag.Parse()
	defer func() {
		if v := recover(); v != nil {
			fmt.Fprintln(os.Stderr, "bench:", v)
			os.Exit(1)
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	url := os.Getenv("AMQP_URL")
	if url == "" {
		node := &servers.RabbitMQ{}
		defer node.Remove()
		Check(node.Start(ctx))
		url = node.URL()
	}
	run(ctx, url)
}

// Check ends the benchmark: no figure is worth having after an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must is [Check] for a call with a result.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}
