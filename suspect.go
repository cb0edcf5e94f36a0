package warren

import (
	"context"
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

// isolate makes sure that if j crashes the process, it harms no other message.
func (s *subscription) isolate(j *job) {
	rt := s.route
	ctx, cancel := context.WithTimeout(s.open, 10*time.Second)
	defer cancel()
	for more := j.worn(); more; {
		_ = s.consumer.Sync(ctx)
		wait.Sleep(ctx, 100*time.Millisecond) // for the rest of the window to arrive
		var worn []*job
		rt.locked(func() {
			worn = rt.backlog.remove(func(other *job) bool { return other.worn() && other.whole == nil })
		})
		more = s.renew(ctx, worn) && len(worn) > 0
	}
	_ = s.consumer.Sync(ctx) // a failure ends the subscription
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
