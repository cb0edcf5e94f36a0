package partition

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	forwardBatch   = 200
	forwardTimeout = 5 * time.Second
	forwardPause   = time.Second // after the broker has refused a batch
)

// forwarder copies messages from a queue to its partitions. It runs one batch at a time.
type forwarder struct {
	user       consume.Config
	partitions []topology.QueueSpec

	// room is how many more messages the partitions may take before they are counted
	// again. Without that, a queue's MaxLength would never hold its publishers back.
	room int64
}

// forwarding returns the route that forwards the messages of c. They all have one
// key, so a message that cannot be forwarded holds up all that follow.
func forwarding(c consume.Config, permit consume.Permit) consume.Config {
	f := &forwarder{user: c, partitions: c.Queue.PartitionQueues()}
	c.Concurrency, c.Prefetch, c.Errors = 1, 0, forwardErrors{c.Errors}
	c.Permits = append([]consume.Permit{permit}, c.Permits...)
	c.Key = func(*broker.Message) string { return "" }
	c.Batch = consume.Batch{Size: forwardBatch, Wait: time.Millisecond, Handle: f.send}
	c.Handle = func(ctx context.Context, m *broker.Message) error {
		if m.Headers[broker.HeaderUnreadable] != nil {
			return consume.Flaw(ctx) // no copy of it can be sent
		}
		return consume.JoinBatch(ctx, consume.CopyFor(ctx, f.partitionOf(m)))
	}
	return c
}

// partitionOf returns the queue for m. The hash is part of Warren's stored format.
func (f *forwarder) partitionOf(m *broker.Message) (queue string) {
	var key string
	defer func() {
		_ = recover() // the message has the empty key, and its partition logs why
		queue = f.partitions[crc32.ChecksumIEEE([]byte(key))%uint32(len(f.partitions))].Name
	}()
	key = f.user.Key(m)
	return queue
}

func (f *forwarder) send(ctx context.Context, copies []*broker.Message) (map[int]error, error) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	if err := f.reserve(ctx, len(copies)); err != nil {
		return nil, err
	}
	failed := map[int]error{}
	var refusal error
	for i, err := range broker.PublishEach(ctx, f.user.Broker, copies...) {
		switch {
		case errors.Is(err, broker.ErrInvalid):
			failed[i] = fmt.Errorf("it cannot be forwarded to its partition: %w", err)
		case refusal == nil && err != nil:
			refusal = waitError{consume.Throttle, fmt.Errorf("forwarding to the partitions: %w", err)}
			fallthrough
		case refusal != nil: // those that follow are sent again too, to come after it
			failed[i] = refusal
		}
	}
	return failed, nil
}

// reserve fails if the partitions hold as many messages as their queue may.
func (f *forwarder) reserve(ctx context.Context, n int) error {
	if f.room <= 0 {
		limit, bounded := field.Int(f.user.Queue.Arguments["x-max-length"])
		if !bounded {
			limit = math.MaxInt64
		}
		for i := 0; bounded && i < len(f.partitions); i++ {
			state, err := f.user.Broker.InspectQueue(ctx, f.partitions[i].Name)
			if err != nil {
				return waitError{consume.Throttle, err}
			}
			limit -= int64(state.Messages)
		}
		if f.room = limit; f.room <= 0 {
			return waitError{consume.Requeue, errors.New("the partitions are full")}
		}
	}
	f.room -= int64(n)
	return nil
}

// waitError has the forwarder try again later.
type waitError struct {
	action consume.Action
	error
}

// forwardErrors reads a waitError, and leaves the rest to the router.
type forwardErrors struct{ consume.Errors }

func (e forwardErrors) Outcome(err error) consume.Outcome {
	if w, ok := errors.AsType[waitError](err); ok {
		return consume.Outcome{Action: w.action, Delay: forwardPause}
	}
	return e.Errors.Outcome(err)
}
