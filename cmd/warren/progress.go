package main

import (
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress returns a function that draws a bar once the work has lasted long
// enough to need one, and a function that clears it. Only a terminal gets a bar.
func (a *app) progress(doing string) (update func(done, total int), clear func()) {
	var bar *progressbar.ProgressBar
	began := time.Now()
	update = func(done, total int) {
		if bar == nil && done < total && time.Since(began) > 300*time.Millisecond && isTerminal(a.stderr) {
			bar = progressbar.NewOptions(total,
				progressbar.OptionSetWriter(a.stderr), progressbar.OptionSetDescription(doing), progressbar.OptionSetWidth(20),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond))
		}
		if bar != nil {
			_ = bar.Set(min(done, total-1)) // a full bar cannot be cleared
		}
	}
	return update, func() {
		if bar != nil {
			_ = bar.Clear()
		}
	}
}
