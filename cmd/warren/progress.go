package main

import (
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/warren/warren/deadletter"
)

// progressBar is drawn once the work has lasted long enough to need one. Only a
// terminal gets one.
type progressBar struct {
	*app
	began time.Time
	bar   *progressbar.ProgressBar
}

func (p *progressBar) draw(label string, done, total int) {
	if p.bar == nil && done < total && time.Since(p.began) > 300*time.Millisecond && isTerminal(p.stderr) {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	if p.bar != nil {
		p.bar.Describe(label)
		_ = p.bar.Set(min(done, total-1)) // giving the letters back is still to come
	}
}

func (p *progressBar) erase() {
	if p.bar != nil {
		fmt.Fprint(p.stderr, "\r\x1b[2K") // the whole line, with any ^C
	}
}

// progress returns a function that draws a bar, and a function that erases it.
func (a *app) progress(doing string) (update func(done, total int), erase func()) {
	p := &progressBar{app: a, began: time.Now()}
	return func(done, total int) { p.draw(doing, done, total) }, p.erase
}

// letterProgress is progress for a pass over a queue. If the chosen letters are
// known, the bar counts them. Otherwise it says how many have been removed so far,
// and counts the letters read in search of more.
func (a *app) letterProgress(doing string, chosen *deadletter.Selection) (update func(read, total int), removed func(*deadletter.Letter), erase func()) {
	p, done := &progressBar{app: a, began: time.Now()}, 0
	update = func(read, total int) {
		switch {
		case chosen != nil:
			p.draw(doing, done, done+chosen.Len())
		case done > 0:
			p.draw(fmt.Sprintf("%s: %s done; read", doing, number(done)), read, total)
		default:
			p.draw(doing, read, total)
		}
	}
	return update, func(*deadletter.Letter) { done++ }, p.erase
}
