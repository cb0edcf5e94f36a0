package consume

import (
	"context"
	"time"

	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/internal/wait"
)

// AbandonedPoll is how often an instance that sees work waiting asks whether the
// one that should do it was connected to a node that has died.
const AbandonedPoll = 3 * time.Second

// A quorum queue takes back the messages of a dead node's consumers at once, and
// from RabbitMQ 4.3 after a minute. Later ones must not start before that.
const takingBack, takingBackFrom43 = 2 * time.Second, 65 * time.Second

// takeOver checks whether the queue's last consumer was on a node that is down. If
// so, and if the route has or gets the lock or its spare, it reports true once that
// consumer's messages are back. It returns the lock that the route has now, if any.
//
// The queue does not take back what a dead node's consumer still held from before a
// change of its window, and it counts that as a further consumer. So the caller may
// go on only if the queue counts no more than one.
func (r *Route) takeOver(ctx context.Context, lock *queuelock.Lock) (*queuelock.Lock, bool) {
	b, subject := r.config.Broker, LockSubject(r.config.Queue.Name)
	abandoned := queuelock.Abandoned(ctx, b, subject)
	switch {
	case abandoned && lock == nil:
		lock, _ = queuelock.Try(ctx, b, queuelock.Spare(subject)) // if it fails, the route asks again later
	case !abandoned && queuelock.Abandoned(ctx, b, queuelock.Spare(subject)):
		if abandoned = true; lock == nil {
			lock, _ = queuelock.Try(ctx, b, subject)
		}
	}
	if !abandoned || lock == nil {
		return lock, false
	}
	r.config.Log.Warn("warren: taking over a queue from an instance whose broker node is down")
	if release.AtLeast(b.Status().Version, 4, 3) {
		return lock, wait.Sleep(ctx, takingBackFrom43)
	}
	return lock, wait.Sleep(ctx, takingBack)
}
