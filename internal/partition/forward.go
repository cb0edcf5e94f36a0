package partition

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	forwardBatch   = 200
	forwardTimeout = 5 * time.Second // of each request
	forwardPause   = time.Second     // after the broker has refused a batch
)

// forwarder copies messages from a queue to its partitions. It runs one batch at a time.
type forwarder struct {
	user       consume.Config
	partitions []topology.QueueSpec
	keys       sync.Map // the user's key of each copy in the batch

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
		key := f.keyOf(m)
		copied := consume.CopyFor(ctx, f.partitionOf(key))
		f.keys.Store(copied, key)
		defer f.keys.Delete(copied)
		return consume.JoinBatch(ctx, copied)
	}
	return c
}

func (f *forwarder) keyOf(m *broker.Message) (key string) {
	defer func() { _ = recover() }() // the message has the empty key, and its partition logs why
	return f.user.Key(m)
}

// partitionOf returns the queue for a key. The hash is part of Warren's stored format.
func (f *forwarder) partitionOf(key string) string {
	return f.partitions[crc32.ChecksumIEEE([]byte(key))%uint32(len(f.partitions))].Name
}

// send publishes copies in waves that have at most one of each key. A queue can
// refuse one message and take the next, so a copy goes only once the one before it
// of its key is confirmed. After a failure, the later waves wait for another batch.
func (f *forwarder) send(ctx context.Context, copies []*broker.Message) (map[int]error, error) {
	if err := f.reserve(ctx, len(copies)); err != nil {
		return nil, err
	}
	failed, waves := map[int]error{}, f.waves(copies)
	for ; len(waves) > 0 && len(failed) == 0; waves = waves[1:] {
		for at, err := range f.publish(ctx, copies, waves[0]) {
			if i := waves[0][at]; errors.Is(err, broker.ErrInvalid) {
				failed[i] = fmt.Errorf("it cannot be forwarded to its partition: %w", err)
			} else if err != nil {
				failed[i] = waitError{consume.Throttle, fmt.Errorf("forwarding to the partitions: %w", err)}
			}
		}
	}
	for _, i := range slices.Concat(waves...) {
		failed[i] = waitError{consume.Requeue, errors.New("an earlier message could not be forwarded")}
	}
	return failed, nil
}

// waves returns the indexes of the first copy of each key, those of the second, and so on.
func (f *forwarder) waves(copies []*broker.Message) (waves [][]int) {
	seen := map[any]int{}
	for i, m := range copies {
		key, _ := f.keys.Load(m)
		if seen[key] == len(waves) {
			waves = append(waves, nil)
		}
		waves[seen[key]] = append(waves[seen[key]], i)
		seen[key]++
	}
	return waves
}

func (f *forwarder) publish(ctx context.Context, copies []*broker.Message, wave []int) []error {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	msgs := make([]*broker.Message, len(wave))
	for at, i := range wave {
		msgs[at] = copies[i]
	}
	return broker.PublishEach(ctx, f.user.Broker, msgs...)
}

// reserve fails if the partitions hold as many messages as their queue may.
func (f *forwarder) reserve(ctx context.Context, n int) error {
	if f.room <= 0 {
		ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
		defer cancel()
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
