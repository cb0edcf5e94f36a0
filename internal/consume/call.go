package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/request"
)

// call is the context of one run of one message. It ends when the handler returns.
type call struct {
	context.Context
	route    *Route
	job      *job
	message  *broker.Message
	flaw     error
	stopping <-chan struct{}
	request  request.Slot // filled if the message is a request that awaits its answer

	batch *batch // nil unless the route takes batches
	index int    // in the batch
}

// MessageKey is the context key of the *broker.Message that is being handled.
type MessageKey struct{}

type (
	callKey      struct{}
	batchJobsKey struct{} // the jobs of a batch handler's call
)

func (c *call) Value(key any) any {
	switch key.(type) {
	case callKey:
		return c
	case MessageKey:
		return c.message
	case request.SlotKey:
		return &c.request
	}
	return c.Context.Value(key)
}

// run passes the message through the chain, and then answers it if it is a request.
func (c *call) run() error {
	config := &c.route.config
	err := config.protect(func() error { return config.Handle(c, c.message) })
	if pending := c.request.Load(); pending != nil {
		return config.protect(func() error { return pending.Answer(c, err) })
	}
	return err
}

// Flaw returns why the message being handled could not be read or unpacked, or nil.
func Flaw(ctx context.Context) error {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c.flaw
	}
	return nil
}

// Stopping returns a channel that is closed when the route stops starting
// messages. It is nil outside a handler.
func Stopping(ctx context.Context) <-chan struct{} {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c.stopping
	}
	return nil
}

// CopyFor returns a copy of the message being handled for another queue. A route
// that has this route's queue as its Origin takes it for the same message.
func CopyFor(ctx context.Context, queue string) (m *broker.Message) {
	c := ctx.Value(callKey{}).(*call)
	c.route.locked(func() { m = c.route.replacement(c.job, queue, time.Now()) })
	delete(noteOf(m), "suspect")
	return m
}

// earlyAck is the progress of an acknowledgement that a handler asked for.
type earlyAck struct {
	source    *source // nil unless it was sent
	confirmed bool
}

// AckNow acknowledges the message or batch that is being handled, and waits until
// the broker has received that.
func AckNow(ctx context.Context) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return nil
	}
	jobs, _ := ctx.Value(batchJobsKey{}).([]*job)
	if jobs == nil {
		jobs = []*job{c.job}
	}
	sources, err := c.sendAcks(jobs)
	for _, s := range sources {
		if s.Sync(ctx) != nil {
			return cmp.Or(ctx.Err(), ErrDeliveryLost)
		}
	}
	if len(sources) > 0 {
		c.route.locked(func() {
			for _, j := range jobs {
				j.earlyAck.confirmed = true
			}
		})
	}
	return err
}

// sendAcks acknowledges jobs, and returns the consumers that have yet to confirm it.
func (c *call) sendAcks(jobs []*job) (sources []*source, err error) {
	r := c.route
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !slices.ContainsFunc(jobs, func(j *job) bool { return !j.earlyAck.confirmed }):
		return nil, nil
	case slices.ContainsFunc(jobs, (*job).lost):
		return nil, ErrDeliveryLost
	case c.Err() != nil:
		return nil, c.Err() // the job may be running again, in another call
	}
	for _, j := range jobs {
		if j.receipt != nil {
			j.earlyAck.source = j.receipt.source
			j.settle(broker.Ack)
		}
		if r.leaveAlone(j); !slices.Contains(sources, j.earlyAck.source) {
			sources = append(sources, j.earlyAck.source)
		}
	}
	r.wakeWorker()
	r.notify()
	return sources, nil
}
