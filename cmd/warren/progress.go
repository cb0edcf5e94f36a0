package main

import (
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress returns a function that draws a bar once the work has lasted long
// enough to need one, and a function that erases it. Only a terminal gets a bar.
func (a *app) progress(doing string) (update func(done, total int), erase func()) {
	var bar *progressbar.ProgressBar
	began := time.Now()
	update = func(done, total int) {
		if bar == nil && done < total && time.Since(began) > 300*time.Millisecond && isTerminal(a.stderr) {
			bar = progressbar.NewOptions(total,
				progressbar.OptionSetWriter(a.stderr), progressbar.OptionSetDescription(doing), progressbar.OptionSetWidth(20),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond))
		}
		if bar != nil {
			_ = bar.Set(min(done, total-1)) // giving the letters back is still to come
		}
	}
	return update, func() {
		if bar != nil {
			fmt.Fprint(a.stderr, "\r\x1b[2K") // the whole line, with any ^C
		}
	}
}
