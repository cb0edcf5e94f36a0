// Command bench runs Warren, Watermill and the plain amqp091 client in turns on
// one broker, and prints medians and ratios. It uses the broker at $AMQP_URL, or
// starts a throwaway one.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"

	"github.com/warren/warren/internal/servers"
)

var (
	only       = flag.String("run", "", "run only the cases whose name matches this `pattern`")
	onlyWho    = flag.String("clients", "", "run only the clients whose name matches this `pattern`")
	rounds     = flag.Int("rounds", 3, "turns for each client")
	scale      = flag.Float64("scale", 1, "multiply the number of messages")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%v", v)
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// Warren pays for formatting its log, but the terminal is not measured.
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))

	url := os.Getenv("AMQP_URL")
	if url == "" {
		node := &servers.RabbitMQ{}
		defer node.Remove()
		check(node.Start(ctx))
		url = node.URL()
	}
	if *cpuProfile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*cpuProfile))))
		defer pprof.StopCPUProfile()
	}
	wanted, who := regexp.MustCompile(*only), regexp.MustCompile(*onlyWho)
	for _, c := range cases(&lab{ctx, url}) {
		if wanted.MatchString(c.name) {
			c.run(who, *rounds)
		}
	}
	return nil
}

// check ends the benchmark: no figure is worth having after an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
