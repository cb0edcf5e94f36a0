package warren

import (
	"time"

	"github.com/warren/warren/topology"
)

// The window is how many messages a route holds unacknowledged. Too small, and
// workers wait on the network. Too large, and other instances starve, the
// consumer timeout passes, and memory fills.
const (
	horizon      = 100 * time.Millisecond // the work to hold beyond what is running
	windowBytes  = 32 << 20               // and the most memory for it
	maxWindow    = 2048
	fixedWindow  = 64 // where it cannot change, unless the route needs more
	maxSpare     = 64 // extra room for messages that are waiting out a pause
	maxGrowth    = 8  // a step, so that one quick message cannot open it wide
	measureEvery = 250 * time.Millisecond
)

// load is what the window is sized from.
type load struct {
	floor      int // the least that keeps every worker supplied
	workers    int
	perMessage time.Duration
	bodySize   int
}

// windowFor is the sizing rule.
func windowFor(l load) int {
	byTime := int64(l.workers) * int64(horizon) / int64(max(l.perMessage, 1))
	byMemory := int64(windowBytes / max(l.bodySize, 1))
	return l.floor + int(min(byTime, byMemory, int64(max(maxWindow-l.floor, l.floor))))
}

// tuner measures a route and says when its window should change. It is guarded by route.mu.
type tuner struct {
	load
	fixed  int // 0 if the window tunes itself
	window int // as last seen

	// Since the last decision.
	began        time.Time
	count, bytes int
	spent        time.Duration
}

func newTuner(info RouteInfo, prefetch int) tuner {
	t := tuner{fixed: prefetch, load: load{workers: info.Concurrency, floor: info.Concurrency * max(info.BatchSize, 1)}}
	if info.Ordered && info.BatchSize == 0 {
		t.floor = min(8*t.floor, max(maxWindow, t.floor)) // room to reach past a hot key
	}
	// Resizing means cancelling, which deletes an auto-delete queue and hands a
	// single active consumer's queue to a standby. An external one may be either.
	if q := info.Queue; prefetch == 0 && (q.AutoDelete || q.SingleActiveConsumer || q.External) {
		t.fixed = min(max(fixedWindow, 2*t.floor), 1<<16-1)
	}
	// A quorum queue puts what it takes back behind what it took back before, so
	// order holds only if each subscription takes all that the last one left.
	if prefetch == 0 && t.fixed == 0 && info.Ordered && info.Queue.Type == topology.Quorum {
		t.fixed = min(max(fixedWindow, t.floor, 2*info.BatchSize), 1<<16-1)
	}
	return t
}

// restart returns the window for a new subscription.
func (t *tuner) restart() int {
	t.began, t.count, t.bytes, t.spent = time.Now(), 0, 0, 0
	if t.window = t.fixed; t.fixed == 0 {
		t.window = t.floor
	}
	return t.window
}

func (t *tuner) oversized() bool { return t.fixed == 0 && t.window > t.floor+maxSpare }

// observe records jobs that ended at now, and returns a better window or 0.
// waiting is how many deliveries take up room though no worker has them.
func (t *tuner) observe(jobs []*job, took time.Duration, now time.Time, waiting int) int {
	if t.fixed > 0 {
		return 0
	}
	t.spent += took
	for _, j := range jobs {
		if t.bytes += j.size; j.whole == nil || j.last { // the window counts deliveries, not parts
			t.count++
		}
	}
	turnedOver := t.count >= t.window
	squeezed := t.window < t.floor+min(waiting, maxSpare)
	if t.count == 0 || !turnedOver && !squeezed && now.Sub(t.began) < measureEvery {
		return 0
	}
	perMessage, bodySize := t.spent/time.Duration(t.count), t.bytes/t.count
	if t.perMessage > 0 {
		perMessage, bodySize = (t.perMessage+perMessage)/2, (t.bodySize+bodySize)/2
	}
	t.perMessage, t.bodySize = perMessage, bodySize
	t.began, t.count, t.bytes, t.spent = now, 0, 0, 0

	want := windowFor(t.load) + min(2*waiting, maxSpare)
	// While every message is being given back, more of them would not help.
	grow := turnedOver && 2*want >= 3*t.window && waiting < t.window/2+1
	switch {
	case grow:
		return min(want, maxGrowth*t.window)
	case squeezed:
		return t.floor + min(2*waiting, maxSpare)
	case 2*want <= t.window:
		return want
	}
	return 0
}

// tune resizes the consumer's window if these jobs show that it should.
func (s *subscription) tune(jobs []*job, took time.Duration, now time.Time, failed int) {
	rt, window := s.route, s.consumer.Window()
	rt.mu.Lock()
	better := 0
	if !s.ending {
		rt.tuner.window = window
		better = rt.tuner.observe(jobs, took, now, rt.backlog.settling+failed)
	}
	rt.mu.Unlock()
	if better > 0 {
		s.consumer.Resize(better)
	}
}
