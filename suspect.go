package warren

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
)

// A quorum queue counts every return of a message against its delivery limit,
// whether that message crashed the process or only sat in the same window. The
// router tells them apart. A suspect, returned a quarter of the limit, runs
// alone. Before a worn one, at three quarters, runs or is given back, the worn
// ones behind it go to the back of the queue as copies, whose count is zero.

func (j *job) suspect() bool { return j.returned(1) }
func (j *job) worn() bool    { return j.returned(3) }

func (j *job) returned(quarters int) bool {
	limit := j.sub.route.info.Queue.DeliveryLimit
	return j.Returns > 0 && limit > 0 && j.Returns >= limit*quarters/4
}

// renewable reports whether j is worn, and is no part of a delivery that has begun,
// whose copies would be made again after every crash. The caller holds the lock.
func (j *job) renewable() bool { return j.worn() && (j.whole == nil || !j.whole.begun) }

// A route's turn lasts while its worn message runs, up to a limit, and then long
// enough for the acknowledgement to leave and the next part to begin.
const longestTurn, turnLingers = time.Minute, 250 * time.Millisecond

// quarantine has routes take turns with their worn messages, as a crash counts
// against those of every route.
type quarantine struct {
	clearing sync.RWMutex // read-locked by each route that is sending messages round

	mu    sync.Mutex
	owner *route
	until time.Time
}

// claim reports whether the turn is rt's, from now for d.
func (q *quarantine) claim(rt *route, d time.Duration) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := time.Now(); q.owner == rt || now.After(q.until) {
		q.owner, q.until = rt, now.Add(d)
	}
	return q.owner == rt
}

// isolate calls run so that if j crashes the process, it harms no other message.
// It may send j round instead.
func (s *subscription) isolate(j *job, run func()) {
	rt, q := s.route, &s.route.router.quarantine
	ctx, cancel := context.WithTimeout(s.open, 10*time.Second)
	defer cancel()
	if j.worn() {
		defer q.claim(rt, turnLingers)
		q.clearing.RLock()
		mine, gone := q.claim(rt, longestTurn), false
		if j.whole == nil && (mine || !j.returned(4)) {
			s.clear(ctx, (*job).renewable)
		} else { // it would not survive the other route's crash, or that of a part packed with it
			s.clear(ctx, (*job).worn)
			if gone = rt.router.broker.Publish(ctx, retryCopy(&j.Message, j.Attempt, nil)) == nil; gone {
				j.settle(broker.Ack)
			}
		}
		_ = s.consumer.Sync(ctx)
		if q.clearing.RUnlock(); gone {
			return
		}
		for !q.claim(rt, longestTurn) && wait.Sleep(s.intake, 10*time.Millisecond) {
		}
		q.clearing.Lock()
		q.clearing.Unlock() //nolint:staticcheck // it only waits for the readers
	} else {
		_ = s.consumer.Sync(ctx) // a failure ends the subscription
	}
	run()
}

// clear sends round the waiting jobs that match.
func (s *subscription) clear(ctx context.Context, match func(*job) bool) {
	rt := s.route
	for more := true; more; {
		_ = s.consumer.Sync(ctx)
		wait.Sleep(ctx, 100*time.Millisecond) // for the rest of the window to arrive
		var worn []*job
		rt.locked(func() { worn = rt.backlog.remove(match) })
		more = s.renew(ctx, worn) && len(worn) > 0
	}
}

// renew replaces deliveries with copies at the back of their queue, and reports
// whether all went. The others are queued again, if the route still takes any.
func (s *subscription) renew(ctx context.Context, jobs []*job) bool {
	if len(jobs) == 0 || s.open.Err() != nil {
		return len(jobs) == 0
	}
	copies := make([]*Message, len(jobs))
	for i, j := range jobs {
		copies[i] = retryCopy(&j.Message, j.Attempt, nil)
	}
	err := s.route.router.broker.Publish(ctx, copies...)
	errs := broker.Errors(err, len(jobs))
	for i, j := range jobs {
		if errs[i] != nil {
			s.route.again(j)
		} else {
			j.settle(broker.Ack)
		}
	}
	return err == nil
}
