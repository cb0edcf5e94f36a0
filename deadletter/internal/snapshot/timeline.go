package snapshot

import (
	"cmp"
	"sort"
	"time"
)

const maxBars = 60

// barSeconds are the lengths of time that a bar may stand for. Longer ones are doubled from the last.
var barSeconds = []int64{1, 5, 15, 30, 60, 2 * 60, 5 * 60, 15 * 60, 30 * 60, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 7 * 86400}

// Timeline counts failures over equal lengths of time. It has no counts if no letter has a time.
type Timeline struct {
	Start   time.Time `json:"start,omitzero"`
	Seconds int64     `json:"seconds"` // that each count covers
	Counts  []int     `json:"counts"`
}

// timeline counts selected, which has the newest first. Unless the query has an end,
// it runs up to the look, which shows whether the failures have stopped. The caller holds mu.
func (s *Snapshot) timeline(selected []int32, m matcher) Timeline {
	at := func(i int) int64 { return s.entries[selected[i]].failedAt }
	notBefore := func(t int64) int { return sort.Search(len(selected), func(i int) bool { return at(i) < t }) }
	dated := notBefore(1)
	if dated == 0 {
		return Timeline{Counts: []int{}}
	}
	first, last := at(dated-1), max(at(0), min(cmp.Or(m.until, s.Taken.Unix()), s.Taken.Unix()))
	var step int64
	for i := 0; step == 0 || last/step-first/step >= maxBars; i++ {
		if step *= 2; i < len(barSeconds) {
			step = barSeconds[i]
		}
	}
	start := first - first%step
	t := Timeline{Start: time.Unix(start, 0), Seconds: step}
	for from := start; from <= last; from += step {
		t.Counts = append(t.Counts, notBefore(from)-notBefore(from+step))
	}
	return t
}
