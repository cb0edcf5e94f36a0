package simulation

import (
	"slices"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
)

const (
	lookEvery = 2 * time.Second

	// longestStall is how long work may wait beside an idle worker with no reason given.
	longestStall = 10 * time.Second
)

// snapshot is a running process and its health at one moment.
type snapshot struct {
	*process
	ready bool
	route warren.RouteHealth
}

// watch checks what must hold at every moment, until the work is done or a check fails.
func (w *world) watch(scriptOver <-chan struct{}) {
	progressed, calls := time.Now(), 0
	for done := false; !done && !w.t.Failed(); {
		time.Sleep(lookEvery)
		synctest.Wait()
		processes := w.snapshots()
		w.locked(func() {
			w.checkMemory(processes)
			if len(w.calls) > calls || !w.stalled(processes) {
				progressed, calls = time.Now(), len(w.calls)
			}
			switch unfinished := w.unfinished(); {
			case time.Since(progressed) > longestStall:
				w.t.Errorf("progress: nothing has started since %v, though %v could; health: %+v",
					progressed.Sub(w.start), w.startable(), healthOf(processes))
			case time.Since(w.start) > timeLimit:
				w.t.Errorf("progress: after %v, %v have not been handled; health: %+v", timeLimit, unfinished, healthOf(processes))
			case len(unfinished) == 0:
				select {
				case <-scriptOver:
					done = w.keepsBadMessages() || !slices.ContainsFunc(processes, func(s snapshot) bool { return s.route.InFlight > 0 })
				default:
				}
			}
		})
	}
}

func (w *world) snapshots() (all []snapshot) {
	var running []*process
	w.locked(func() { running = slices.Clone(w.running) })
	for _, p := range running {
		if p != nil {
			h := p.router.Health()
			all = append(all, snapshot{p, h.Ready, h.Routes[0]})
		}
	}
	return all
}

func healthOf(processes []snapshot) (routes []warren.RouteHealth) {
	for _, s := range processes {
		routes = append(routes, s.route)
	}
	return routes
}

// checkMemory allows a route to pass the limit only by what it must hold to run at all.
func (w *world) checkMemory(processes []snapshot) {
	// An ordered route takes in the messages that crashes keep returning, to save them from the delivery limit.
	if !w.LimitMemory || w.Ordered && w.crashesOften() {
		return
	}
	largest := 0
	for _, s := range w.sends {
		largest = max(largest, len(s.parts)*(largeBody+8))
	}
	for _, s := range processes {
		if held := s.route.Bytes; held > int64(memoryLimit+largest*max(s.Batch, 1)) {
			w.t.Errorf("memory: %s holds %d bytes under a limit of %d", s.name, held, memoryLimit)
		}
	}
}

// keepsBadMessages reports whether a message that always fails may stay in the
// queue: to a breaker with no Ping, the last ones look like an outage.
func (w *world) keepsBadMessages() bool { return w.Breaker == plainBreaker }

func (w *world) unfinished() (left []*message) {
	for _, m := range w.messages {
		f := &w.fates[m.id]
		if !f.resolved() && !f.forfeited() && (m.behaviour != failsAlways || !w.keepsBadMessages()) {
			left = append(left, m)
		}
	}
	return left
}

// startable returns a message that has never run and that nothing stands before, or nil.
func (w *world) startable() *message {
	held := map[int]bool{} // keys
	for _, m := range w.messages {
		f := &w.fates[m.id]
		if f.sent && !f.called && !f.dead() && !held[m.key] {
			return m
		}
		held[m.key] = held[m.key] || w.Ordered && !f.resolved()
	}
	return nil
}

// stalled reports whether a message could start, a worker is free for it, and no
// acceptable reason is given for the wait.
func (w *world) stalled(processes []snapshot) bool {
	// Middleware that waits takes up workers where the handler cannot see it.
	if len(processes) == 0 || w.Breaker != noBreaker || w.InPlace || w.startable() == nil {
		return false
	}
	idle := 0
	for _, s := range processes {
		if s.busy < s.Concurrency && s.pauses == 0 && !s.stopping && s.connection.Status().Connected {
			idle++
		}
	}
	if idle == 0 || idle < len(processes) && !w.anyInstanceWillDo() {
		return false
	}
	return !w.mayWait() || !slices.ContainsFunc(processes, func(s snapshot) bool { return s.explainsAWait() })
}

// anyInstanceWillDo reports whether waiting work must go to whichever instance is free.
func (w *world) anyInstanceWillDo() bool {
	fixedWindow := slices.ContainsFunc(w.Releases, func(r release) bool { return r.Prefetch > 0 })
	return !w.Ordered && !w.SingleActive && !w.Packed && !fixedWindow
}

// mayWait reports whether the scenario has anything that justifies an idle worker.
// Without that, no reason is accepted: a pause beside a slow handler is not one.
func (w *world) mayWait() bool {
	return w.Ordered || w.SingleActive || w.LimitMemory || w.NoDelays || w.losesDeliveries() ||
		w.hasMessage(throttles) || w.hasEvent(refuseCopies) || len(w.events) > 3
}

// explainsAWait reports whether health says why nothing runs. Standing by for
// another instance does not, unless that instance is stalled for a reason too.
func (s snapshot) explainsAWait() bool {
	return !s.ready || s.route.State != warren.RouteStandby && (s.route.State != warren.RouteConsuming || s.route.Waiting != "")
}
