// Command release runs cases of the main benchmark on this tree and on an earlier
// commit, in turns on one broker, and prints the ratios. Run it from bench/.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/warren/warren/bench/internal/rig"
)

var (
	commit = flag.String("commit", "a9f26b0", "the earlier `commit`")
	only   = flag.String("run", "^consume/.*/256B$", "the cases, as a `pattern`")
	rounds = flag.Int("rounds", 9, "turns for each")
)

// firstRow matches a case's name, and the rate and CPU time in the first row of its table.
var firstRow = regexp.MustCompile(`(?m)^(\S+)\n.*msg/s.*\n *Warren\D*?(?:, [^\n]*?)? {2,}(\d+) +([\d.]+)`)

type sample struct{ rate, cpu float64 }

func main() { rig.Main(run) }

func run(ctx context.Context, url string) {
	dir := rig.Must(os.MkdirTemp("", "release"))
	defer os.RemoveAll(dir)
	command := func(name string, args ...string) string {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "AMQP_URL="+url), os.Stderr
		return string(rig.Must(cmd.Output()))
	}
	archive, programs := filepath.Join(dir, "earlier.tar"), [2]string{filepath.Join(dir, "now"), filepath.Join(dir, "earlier")}
	command("git", "-C", "..", "archive", "-o", archive, *commit)
	command("tar", "-C", dir, "-xf", archive)
	command("go", "build", "-o", programs[0], ".")
	command("go", "build", "-C", filepath.Join(dir, "bench"), "-o", programs[1], ".")

	var names []string
	samples := map[string]*[2][]sample{}
	for round := range *rounds {
		for turn := range programs {
			i := (round + turn) % 2 // nobody always goes first
			for _, row := range firstRow.FindAllStringSubmatch(command(programs[i], "-run", *only, "-clients", "^Warren", "-rounds", "1"), -1) {
				if samples[row[1]] == nil {
					names, samples[row[1]] = append(names, row[1]), new([2][]sample)
				}
				samples[row[1]][i] = append(samples[row[1]][i], sample{rig.Must(strconv.ParseFloat(row[2], 64)), rig.Must(strconv.ParseFloat(row[3], 64))})
			}
		}
	}
	fmt.Printf("this tree over %s: the median of the rounds, and their range\n", *commit)
	for _, name := range names {
		ratios := func(pick func(sample) float64) string {
			var all []float64
			for round := range min(len(samples[name][0]), len(samples[name][1])) {
				all = append(all, pick(samples[name][0][round])/pick(samples[name][1][round]))
			}
			if slices.Sort(all); len(all) == 0 {
				return "-"
			}
			return fmt.Sprintf("%.2f (%.2f to %.2f)", all[len(all)/2], all[0], all[len(all)-1])
		}
		fmt.Printf("%-40s rate %s  CPU %s\n", name, ratios(func(s sample) float64 { return s.rate }), ratios(func(s sample) float64 { return s.cpu }))
	}
}
