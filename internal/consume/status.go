package consume

import (
	"time"
)

// State is what a route is doing. Package warren documents the states.
type State string

// The states. A route is never set to Throttled: that is how Consuming shows
// during a throttle.
const (
	Starting     State = "starting"
	Standby      State = "standby"
	Consuming    State = "consuming"
	Throttled    State = "throttled"
	Draining     State = "draining"
	Paused       State = "paused"
	Reconnecting State = "reconnecting"
	Stopped      State = "stopped"
)

// Status is a route at one moment. Package warren documents the fields.
type Status struct {
	State   State
	Since   time.Time
	Waiting string

	Window, InFlight, Stuck int
	Bytes                   int64
	BusySince, DueAt        time.Time

	// Hung is how many workers are held by a user's code that should have returned long ago.
	Hung int

	LastError   string
	LastErrorAt time.Time
}

// Status returns the route's status. It does not wait on the broker.
func (r *Route) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, now := r.status, time.Now()
	s.InFlight, s.Stuck, s.Bytes = r.backlog.size+r.tally.settling, r.tally.stuck, r.tally.bytes
	s.Waiting = r.reason(now)
	if r.sub != nil && r.sub.phase == open {
		s.Window = r.sub.main.Window()
	}
	if len(r.backlog.sleeping) > 0 {
		s.DueAt = r.backlog.sleeping[0].due
	}
	for _, w := range r.workers {
		s.InFlight += len(w.jobs)
		if len(w.jobs) > 0 && (s.BusySince.IsZero() || w.since.Before(s.BusySince)) {
			s.BusySince = w.since
		}
	}
	s.Hung = r.hung(now)
	switch t := r.config.Pool.throttle(now); {
	case s.State == Stopped:
	case r.isPaused():
		s.State, s.Since = Paused, r.paused
	case t != nil && (s.State == Consuming || s.State == Draining):
		s.State, s.Since, s.DueAt = Throttled, t.since, t.until
	}
	return s
}

// hung counts the workers whose handler has ignored its cancelled context for as
// long as a shutdown would wait. A key or unpack function that takes so long holds
// all. So in effect does one handler of an ordered route, as its key can never go on.
func (r *Route) hung(now time.Time) (n int) {
	patience := max(r.config.DrainTimeout, cancelGrace)
	if r.reader != nil && now.Sub(r.reader.since) > patience {
		return r.config.Concurrency
	}
	for _, w := range r.workers {
		if w.ignoresCancellation(now.Add(-patience)) {
			n++
		}
	}
	if n > 0 && r.config.ordered() {
		return r.config.Concurrency
	}
	return n
}

// reason says why the route starts no messages, or is empty if nothing holds it
// but its own handlers' work. The caller holds the lock.
func (r *Route) reason(now time.Time) string {
	b, throttle := &r.backlog, r.config.Pool.throttle(now)
	switch state := r.status.State; {
	case state == Stopped || r.isPaused():
		return ""
	case state == Standby:
		return r.standbyReason
	case r.reader != nil && now.Sub(r.reader.since) > longestLocalWait:
		return "the function of OrderBy or Unpack has not returned"
	case state == Reconnecting && r.busy == r.config.Concurrency:
		return "a handler has not returned, though the broker has taken its message back"
	case r.hung(now) > 0:
		return "a handler has not returned, though its context has ended"
	case throttle != nil:
		return "a handler has throttled the route: " + throttle.cause
	case state == Draining && r.sub != nil && r.sub.ending != "":
		return "running handlers must finish first, as " + r.sub.ending
	case state != Consuming:
		return ""
	case r.alone != nil && r.config.Concurrency > 1:
		return "a message that may have crashed the process is running alone"
	case r.busy == r.config.Concurrency || len(b.ready) > 0:
		return ""
	case len(b.suspects) > 0:
		return "a message that may have crashed the process waits for its turn to run alone"
	case r.sub.overflowed() || r.window.current == 0 && r.roomInMemory() <= 0 || len(b.unread) > 0 && r.config.Shared.memoryLeft() < 0:
		return "the messages that are held have reached the memory limit"
	case b.lines != nil && b.size+r.busy >= r.window.current && b.size > 0 && len(b.unread) == 0:
		return "every message that is held waits for its retry, or for an earlier one of its key"
	}
	return ""
}

// setState is the one place where the state changes. The caller holds the lock.
func (r *Route) setState(state State) {
	if r.status.State != state {
		r.status.State, r.status.Since = state, time.Now()
	}
}

// reportWaiting logs why the route waits, once that has lasted from one review to
// the next. Only the supervisor calls it.
func (r *Route) reportWaiting(reason string, now time.Time) {
	lasts := reason == r.reviews.reason
	if r.reviews.reason = reason; reason != "" && lasts && (reason != r.reviews.reported || now.After(r.reviews.reportsAt)) {
		r.reviews.reported, r.reviews.reportsAt = reason, now.Add(10*time.Minute)
		r.config.Log.Info("warren: route is waiting", "reason", reason)
	}
}

func (r *Route) noteStandby(reason string) {
	var news bool
	r.locked(func() {
		news = r.status.State != Standby || r.standbyReason != reason
		r.standbyReason = reason
		r.setState(Standby)
	})
	if news && reason != "" {
		r.config.Log.Info("warren: route is in standby", "reason", reason)
	}
}

// setInterrupted records why the route has no subscription. The caller holds the lock.
func (r *Route) setInterrupted(err error) {
	r.setState(Reconnecting)
	r.status.LastError, r.status.LastErrorAt = brief(err), time.Now()
}

// noteInterruption records that too, and logs it unless it has just done so. Only the supervisor calls it.
func (r *Route) noteInterruption(err error) {
	r.locked(func() { r.setInterrupted(err) })
	if text := brief(err); text != r.reviews.interruption {
		r.reviews.interruption = text
		r.config.Log.Warn("warren: route interrupted", "error", text)
	}
}

func (r *Route) noteError(what string, err error) {
	r.locked(func() { r.status.LastError, r.status.LastErrorAt = brief(err), time.Now() })
	r.config.Log.Error(what, "error", brief(err))
}

// noteStuck counts a copy that the broker refused, until done is called.
func (r *Route) noteStuck(err error) (done func()) {
	var first bool
	r.locked(func() {
		r.tally.stuck++
		first = r.tally.stuck == 1
	})
	if first {
		r.noteError("warren: a retry or dead letter cannot be sent; holding the message and trying again", err)
	}
	return func() { r.locked(func() { r.tally.stuck-- }) }
}
