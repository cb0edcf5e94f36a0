// Command bench runs Warren, Watermill and the plain amqp091 client in turns on
// one broker, and prints medians and ratios. It uses the broker at $AMQP_URL, or
// starts a throwaway one.
package main

import (
	"context"
	"flag"
	"io"
	"log/slog"
	"os"
	"regexp"
	"runtime/pprof"

	"github.com/warren/warren/bench/internal/rig"
)

var (
	only       = flag.String("run", "", "run only the cases whose name matches this `pattern`")
	onlyWho    = flag.String("clients", "", "run only the clients whose name matches this `pattern`")
	rounds     = flag.Int("rounds", 3, "turns for each client")
	scale      = flag.Float64("scale", 1, "multiply the number of messages")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

func main() { rig.Main(run) }

func run(ctx context.Context, url string) {
	// Warren pays for formatting its log, but the terminal is not measured.
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	if *cpuProfile != "" {
		rig.Check(pprof.StartCPUProfile(rig.Must(os.Create(*cpuProfile))))
		defer pprof.StopCPUProfile()
	}
	wanted, who := regexp.MustCompile(*only), regexp.MustCompile(*onlyWho)
	for _, c := range cases(&lab{ctx, url}) {
		if wanted.MatchString(c.name) {
			c.run(who, *rounds)
		}
	}
}
