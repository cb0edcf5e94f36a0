package rig

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
)

// Compare has the cases take turns for some rounds, and prints the median rate of
// each. The function measure returns the rate of one turn, in unit.
func Compare[Case fmt.Stringer](cases []Case, rounds int, unit string, measure func(Case) float64) {
	rates := make([][]float64, len(cases))
	for round := range rounds {
		for i, c := range cases {
			rates[i] = append(rates[i], measure(c))
			fmt.Fprintf(os.Stderr, "round %d: %s: %.0f\n", round+1, c, rates[i][round])
		}
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "case\t%s\trange\tratio to the first\n", unit)
	for i, c := range cases {
		r := rates[i]
		slices.Sort(r)
		fmt.Fprintf(out, "%s\t%.0f\t%.0f-%.0f\t%.2f\n", c, r[len(r)/2], r[0], r[len(r)-1], r[len(r)/2]/rates[0][len(r)/2])
	}
	Check(out.Flush())
}
