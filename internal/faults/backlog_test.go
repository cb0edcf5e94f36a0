package faults

import (
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

// workOff has the service consume a backlog of n messages of this size, and
// compares its memory over the first tenth with that over the rest.
func workOff(t *testing.T, node *servers.RabbitMQ, n, size int) {
	tr := newTrial(t, []*servers.RabbitMQ{node}, service{Routes: []route{plain}, Padding: size})
	start := time.Now()
	tr.fill(n)
	filled := time.Now()
	tr.processes = []*process{tr.instance(0)}
	peakUntil := func(count int) (peak float64) {
		for done := 0; done < count; {
			rt.Eventually(t, "the service makes progress", func() (more bool) {
				tr.locked(func() {
					more, done = tr.handledBy[0] > done && tr.peakMemory > 0 || tr.handledBy[0] >= n, tr.handledBy[0]
				})
				return more
			})
			time.Sleep(10 * time.Millisecond)
		}
		tr.locked(func() { peak, tr.peakMemory = float64(tr.peakMemory)/1024, 0 })
		return peak
	}
	early := peakUntil(n / 10)
	late := peakUntil(n)
	t.Logf("a backlog of %d, published in %v and consumed in %v: the service's memory peaked at %.1f MiB in the first tenth and %.1f MiB in the rest",
		n, filled.Sub(start).Round(time.Second), time.Since(filled).Round(time.Second), early, late)
	// Keeping the messages would take 40 MB or more.
	if late > early+12 || early > 32 {
		t.Error("that is not flat")
	}
	b := tr.end(rt.Patience)
	b.check(t)
	expect(t, "duplicates", b.duplicated, 0)
}

func TestMemoryStaysFlatOverABacklog(t *testing.T) { workOff(t, sharedNode(t), 40_000, 1000) }
