package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/metrics"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/warren/warren/bench/internal/rig"
)

// sample is one turn of one client. CPU and allocations are this process's, per message.
type sample struct {
	rate, cpuMicros, allocs float64
	p50Micros, p99Micros    float64
}

// reading is the state of the process at one moment.
type reading struct {
	at     time.Time
	cpu    time.Duration
	allocs uint64
}

func read() reading {
	var usage syscall.Rusage
	rig.Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	heap := []metrics.Sample{{Name: "/gc/heap/allocs:objects"}, {Name: "/gc/heap/tiny/allocs:objects"}}
	metrics.Read(heap)
	return reading{time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), heap[0].Value.Uint64() + heap[1].Value.Uint64()}
}

func (from reading) until(to reading, messages int) sample {
	n := float64(messages)
	return sample{
		rate:      n / to.at.Sub(from.at).Seconds(),
		cpuMicros: float64(to.cpu-from.cpu) / 1e3 / n,
		allocs:    float64(to.allocs-from.allocs) / n,
	}
}

// comparison is one table. The ratios are those of the first contender to each other.
type comparison struct {
	name       string
	contenders []contender
}

type contender struct {
	name string
	turn func() sample
}

func (c comparison) run(who *regexp.Regexp, rounds int) {
	list := slices.DeleteFunc(slices.Clone(c.contenders), func(c contender) bool { return !who.MatchString(c.name) })
	samples := make([][]sample, len(list))
	for round := range rounds {
		for turn := range list {
			i := (turn + round) % len(list) // nobody always goes first
			runtime.GC()
			samples[i] = append(samples[i], list[i].turn())
		}
	}
	fmt.Printf("\n%s\n", c.name)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "\tmsg/s\tratio (range)\tCPU µs\tratio (range)\tallocs\tp50 µs\tratio (range)\tp99 µs\tratio (range)\t")
	for i, contender := range list {
		cell := func(format string, pick func(sample) float64) string {
			own := median(samples[i], pick)
			switch {
			case own == 0:
				return "\t"
			case i == 0:
				return fmt.Sprintf(format+"\t", own)
			}
			ratios := make([]float64, rounds) // those of each round
			for round := range ratios {
				ratios[round] = pick(samples[0][round]) / pick(samples[i][round])
			}
			return fmt.Sprintf(format+"\t%.2f (%.2f to %.2f)", own, median(samples[0], pick)/own, slices.Min(ratios), slices.Max(ratios))
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%.1f\t%s\t%s\t\n", contender.name,
			cell("%.0f", func(s sample) float64 { return s.rate }),
			cell("%.2f", func(s sample) float64 { return s.cpuMicros }),
			median(samples[i], func(s sample) float64 { return s.allocs }),
			cell("%.0f", func(s sample) float64 { return s.p50Micros }),
			cell("%.0f", func(s sample) float64 { return s.p99Micros }))
	}
	rig.Check(w.Flush())
}

func median(samples []sample, pick func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = pick(s)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}
