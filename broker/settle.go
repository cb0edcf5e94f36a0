package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/wait"
)

// ackDelay is the longest that a settlement waits for others to join it.
const ackDelay = 2 * time.Millisecond

// While a quorum queue has 32 of a channel's commands outstanding, the channel
// keeps further settlements to itself, and forgets them if it closes. No call
// waits for them, so after a burst closing gives them a lull to get through.
const burstFrames, lull = 32, 500 * time.Millisecond

// settler settles the deliveries of one channel, acknowledging a finished run
// of them with one frame.
type settler struct {
	s     *session
	ch    channel
	queue string

	calls         sync.Mutex // the client mixes up the replies of concurrent calls
	subscriptions int        // guarded by calls

	mu       sync.Mutex
	open     []entry // delivered and not yet settled on the wire, by tag
	finished int     // how many of them have a settlement waiting
	last     uint64  // the highest tag delivered
	retired  bool    // nothing more may be sent
	window   int
	withheld bool // nothing is sent while the window is being changed
	timer    *time.Timer
	armed    bool
	burst    int       // frames sent since the last lull
	sentAt   time.Time // of the last
}

type entry struct {
	tag uint64
	how Settlement // 0 while in use
}

// tag differs for each subscription, as reusing one skews the broker's count. It
// sorts by age, as RabbitMQ 3.13 takes deliveries back in the order of their tags.
func (t *settler) tag() string { return fmt.Sprintf("warren-%09d", t.subscriptions) }

func (t *settler) subscribe(window int) (<-chan amqp.Delivery, error) {
	if err := t.ch.Qos(window, 0, false); err != nil {
		return nil, err
	}
	t.subscriptions++
	return t.ch.Consume(t.queue, t.tag(), false, false, false, false, nil)
}

// hold records a delivery, and any before it that nobody has read, so that a
// later acknowledgement cannot cover them. The caller holds mu.
func (t *settler) hold(tag uint64) {
	for t.last < tag {
		t.last++
		t.open = append(t.open, entry{tag: t.last})
	}
}

func (t *settler) find(tag uint64) (int, bool) {
	return slices.BinarySearchFunc(t.open, tag, func(e entry, tag uint64) int { return cmp.Compare(e.tag, tag) })
}

func (t *settler) Settle(tag uint64, how Settlement) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, ok := t.find(tag)
	if !ok || t.open[i].how != 0 || t.retired {
		return
	}
	t.open[i].how = how
	t.finished++
	switch {
	case t.withheld:
		return
	case t.finished*4 >= t.window*3:
		t.flush(true)
	case t.finished*4 >= t.window:
		t.flush(false)
	}
	if t.finished > 0 && !t.armed {
		t.armed = true
		if t.timer == nil {
			t.timer = time.AfterFunc(ackDelay, t.flushLate)
		} else {
			t.timer.Reset(ackDelay)
		}
	}
}

func (t *settler) flushLate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed = false
	if !t.withheld {
		t.flush(true)
	}
}

// flush sends the settlements at the front and, if all is set, those behind a
// delivery that is still in use. Errors mean a closed channel, whose end is
// reported elsewhere.
func (t *settler) flush(all bool) {
	front, lastAck := 0, uint64(0)
	for ; front < len(t.open) && t.open[front].how != 0; front++ {
		if e := t.open[front]; e.how == Ack {
			lastAck = e.tag
		} else {
			t.send(e)
		}
	}
	if lastAck != 0 {
		_ = t.ch.Ack(lastAck, true)
		t.noteSent()
	}
	t.open, t.finished = t.open[front:], t.finished-front
	if all && t.finished > 0 {
		t.open = slices.DeleteFunc(t.open, func(e entry) bool {
			t.send(e)
			return e.how != 0
		})
		t.finished = 0
	}
}

func (t *settler) noteSent() {
	now := time.Now()
	if now.Sub(t.sentAt) > lull {
		t.burst = 0
	}
	t.burst, t.sentAt = t.burst+1, now
}

func (t *settler) send(e entry) {
	if e.how != 0 {
		t.noteSent()
	}
	switch e.how {
	case Ack:
		_ = t.ch.Ack(e.tag, false)
	case Requeue:
		_ = t.ch.Nack(e.tag, false, true)
	case Reject:
		_ = t.ch.Reject(e.tag, false)
	}
}

func (t *settler) Sync(ctx context.Context) error {
	// Any call will do. This one changes nothing for a running consumer.
	return t.afterFlush(ctx, func() error { return t.ch.Qos(1, 0, false) })
}

// close lets a burst of settlements reach the queue, unless caughtUp says that
// they have. It does not cancel: a quorum queue would then put what is in transit
// ahead of what is held, and a single active consumer's standby would start early.
func (t *settler) close(ctx context.Context, caughtUp func() bool) error {
	underway := func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.burst > burstFrames && time.Since(t.sentAt) < lull && !caughtUp() && !t.ch.IsClosed()
	}
	for more := t.Sync(ctx) == nil; more && underway(); {
		more = wait.Sleep(ctx, 5*time.Millisecond)
	}
	return t.afterFlush(ctx, func() error {
		if t.ch.IsClosed() {
			return t.ch.reason()
		}
		// The client would send a settlement even after asking to close the
		// channel, and the broker answers that by closing the connection.
		t.mu.Lock()
		t.flush(true)
		t.retired = true
		t.mu.Unlock()
		return t.ch.Close()
	})
}

func (t *settler) afterFlush(ctx context.Context, f func() error) error {
	_, err := call(ctx, t.s, func() (struct{}, error) {
		t.calls.Lock()
		defer t.calls.Unlock()
		t.mu.Lock()
		t.flush(true)
		t.mu.Unlock()
		return struct{}{}, f()
	}, nil)
	return err
}
