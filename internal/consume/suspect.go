package consume

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/warren/warren/internal/wait"
)

// A quorum queue counts each return of a message against its delivery limit,
// whether that message crashed the process or only sat in the same window. The
// route tells them apart:
//
//   - A message that has been returned a few times is a suspect, and runs alone.
//   - A subscription begins with a window of one, and keeps it while suspects
//     come, so that a crash counts against no other message.
//   - Where several suspects are held all the same, all but the first are replaced
//     by copies before anything runs. A copy's count starts again from zero.
//   - The route itself never returns a message so often that it becomes a suspect.

const (
	// maxSuspectReturns is low, because a policy may set a limit that Warren cannot see.
	maxSuspectReturns = 3

	turnLease = time.Second           // how long a turn lasts while no suspect runs
	turnPoll  = 50 * time.Millisecond // how often a route asks for the turn

	// evacuation is how long a suspect that keeps coming back waits before it runs,
	// for the other routes and the rest of its window to replace their suspects.
	evacuation = 250 * time.Millisecond
)

// suspectReturns is the number of returns that makes a message a suspect.
func (c *Config) suspectReturns() int {
	if c.Queue.DeliveryLimit == 0 {
		return maxSuspectReturns
	}
	return min(max(c.Queue.DeliveryLimit/2, 1), maxSuspectReturns)
}

// losses counts the subscriptions that a route has lost in quick succession. The
// process outlived them, so the returns that they caused make no message a suspect.
type losses struct {
	count int
	last  time.Time
}

func (r *Route) survivedLosses(now time.Time) int {
	if l := r.losses.Load(); l != nil && now.Sub(l.last) < longestLocalWait {
		return l.count
	}
	return 0
}

// noteLoss counts a lost subscription, unless a handler caused that by outlasting the consumer timeout.
func (r *Route) noteLoss(err error, now time.Time) {
	if !strings.Contains(strings.ToLower(err.Error()), "timeout") {
		r.losses.Store(&losses{r.survivedLosses(now) + 1, now})
	}
}

// atRisk reports whether further crashes could use up j's delivery limit, or one of
// its parts could use up that of the others.
func (r *Route) atRisk(j *job) bool {
	return j.returns() >= r.config.suspectReturns() || j.suspect && j.part
}

// mayReturn reports whether j can go back to its queue once more and not become a suspect.
func (r *Route) mayReturn(j *job) bool { return j.returns()+1 < r.config.suspectReturns() }

// firstSuspect returns the one suspect that keeps its count: on an ordered route the
// next to run, and on others the one that has been returned most.
func (r *Route) firstSuspect(now time.Time) (first *job) {
	precedes := func(j, other *job) bool {
		// Otherwise a message that keeps failing could keep resetting the count of one that crashes.
		if !r.config.ordered() && j.returns() != other.returns() {
			return j.returns() > other.returns()
		}
		return j.seq < other.seq
	}
	for j := range r.backlog.all() {
		if j.suspect && (first == nil || precedes(j, first)) {
			first = j
		}
	}
	if first == nil || first.part || r.alone != nil || !r.config.Shared.claimTurn(r, now, turnLease) {
		return nil
	}
	return first
}

// assignSuspect gives w the first suspect, once it is safe to run. It is the route's turn.
func (r *Route) assignSuspect(w *worker, now time.Time) bool {
	j := r.backlog.suspects[0]
	if safe := j.since.Add(evacuation); j.crashes+j.returns() >= 2*r.config.suspectReturns() && now.Before(safe) {
		r.wakeAt(safe, now)
		return false
	}
	if r.replaceFirst(j, now) {
		return false
	}
	r.alone, w.jobs = j, append(w.jobs, r.backlog.start(&r.backlog.suspects))
	return r.config.Shared.claimTurn(r, now, math.MaxInt64)
}

// leaveAlone lets other messages run again, if j was running alone.
func (r *Route) leaveAlone(j *job) {
	if r.alone == j && j != nil {
		r.alone = nil
		// The turn lasts until the broker has the outcome, or another route's crash would count against j.
		r.config.Shared.claimTurn(r, time.Now(), evacuation)
	}
}

// flushBeforeSuspect has the broker learn of the messages that have finished, so
// that a crash of the next does not count against them.
func (r *Route) flushBeforeSuspect(w *worker) {
	var sources []*source
	for deadline, pending := time.Now().Add(time.Second), true; pending; {
		r.locked(func() { pending, sources = r.tally.settling > 0, w.sub.sources() })
		pending = pending && time.Now().Before(deadline) && wait.Sleep(w.ctx, 2*time.Millisecond)
	}
	for _, s := range sources {
		_ = s.Sync(w.ctx) // a failure ends the subscription
	}
}

// overLimit returns an error if j has used up its delivery limit where the broker
// does not count that: in a queue of Warren's own, or by timeouts on RabbitMQ 4.3.
func (r *Route) overLimit(j *job) error {
	q, count := &r.config.Queue, j.crashes+j.returns()
	if q.DeadLetter == nil || q.DeliveryLimit == 0 || count <= q.DeliveryLimit || q.External && j.crashes == 0 {
		return nil
	}
	return fmt.Errorf("its handler was interrupted %d times, by a crash, a lost connection or the consumer timeout; the delivery limit is %d",
		count, q.DeliveryLimit)
}
