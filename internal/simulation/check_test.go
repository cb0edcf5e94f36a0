package simulation

import "slices"

// checkRecord checks the promises that only the whole record shows. The caller holds the lock.
func (w *world) checkRecord() {
	if !w.t.Failed() { // otherwise the scenario was cut short
		w.checkNothingLost()
	}
	w.checkDeadLetters()
	w.checkRepeats()
	if w.Ordered {
		w.checkOrder()
		w.checkOneAtATime()
	}
}

func (w *world) checkNothingLost() {
	for _, m := range w.messages {
		if f := &w.fates[m.id]; !f.resolved() && !f.queued && !f.forfeited() {
			w.t.Errorf("lost: %v", m)
		}
	}
}

// checkDeadLetters allows one healthy dead letter after a crash loop: to the
// router, the message that ran alone each time is the cause.
func (w *world) checkDeadLetters() {
	var healthy []*message
	for _, m := range w.messages {
		// Without a Ping, a message that is being retried uses attempts until the breaker opens.
		unlucky := m.behaviour != succeeds && w.Breaker == plainBreaker && w.hasEvent(dependencyDown)
		if w.fates[m.id].dead() && !m.bad() && !unlucky {
			healthy = append(healthy, m)
		}
	}
	if len(healthy) > 1 || len(healthy) == 1 && !w.hasEvent(crashLoop) {
		w.t.Errorf("dead letters: %d of %d messages were healthy, first %v", len(healthy), len(w.messages), healthy[0])
	}
}

// checkRepeats allows a message to succeed twice only if its acknowledgement may
// have been lost, or had to wait for the rest of its pack.
func (w *world) checkRepeats() {
	if w.losesDeliveries() || w.Packed {
		return
	}
	for _, m := range w.messages {
		if n := w.fates[m.id].successes; n > 1 {
			w.t.Errorf("repeats: %v succeeded %d times with no crash", m, n)
			return
		}
	}
}

// checkOrder checks that no message started before the earlier ones of its key had
// succeeded or been dead-lettered, unless they were ahead of it in its batch.
func (w *world) checkOrder() {
	for _, c := range w.calls {
		for i, m := range c.messages {
			for earlier := m.previous; earlier != nil; earlier = earlier.previous {
				f := &w.fates[earlier.id]
				succeeded := f.succeededIn != nil && f.succeededIn.endsBefore <= c.number
				dead := f.dead() && !f.deadAt.After(c.start)
				if !succeeded && !dead && !slices.Contains(c.messages[:i], earlier) {
					w.t.Errorf("order: %v started in call %d at %v, before %v was through", m, c.number, c.start.Sub(w.start), earlier)
					return
				}
			}
		}
	}
}

// checkOneAtATime checks that no two calls had one key at once. A cancelled
// handler returns at the same instant of the fake clock.
func (w *world) checkOneAtATime() {
	latest := map[int]*call{}
	for _, c := range w.calls {
		for _, m := range c.messages {
			if other := latest[m.key]; other != nil && other != c && other.end.After(c.start) {
				w.t.Errorf("order: calls %d and %d both had key %d at %v", other.number, c.number, m.key, c.start.Sub(w.start))
				return
			}
			latest[m.key] = c
		}
	}
}
