package warren

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Batch says how messages are gathered for [Router.HandleBatch].
type Batch struct {
	Size int           // the most messages in a batch
	Wait time.Duration // how long the first waits for the others
}

// BatchError fails some messages of a batch, by index. The others succeed.
type BatchError map[int]error

func (e BatchError) Error() string {
	if len(e) == 0 {
		return "no message of the batch failed"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d of the batch failed; message %d: %v", len(e), first, e[first])
}

// HandleBatch binds f to the queue with the given id, and gives it messages in
// batches, in queue order. If f returns a [BatchError], only the messages that
// it names fail; any other error fails them all.
//
// Each message passes through the middleware by itself, and has its own outcome
// and retries. The context that f gets is that of the first.
func (r *Router) HandleBatch(queueID string, b Batch, f func(context.Context, []*Message) error, opts ...RouteOption) {
	var h Handler
	if f != nil {
		h = batchHandler(f)
	}
	r.add(queueID, h, &b, opts)
}

// batchHandler is the end of each message's chain, where it joins the others.
type batchHandler func(context.Context, []*Message) error

// seat is a job's place in a batch.
type seat struct {
	index  int
	events chan<- arrival
	over   <-chan struct{}
}

// arrival is a message reaching the end of its chain or, with no reply, leaving it.
type arrival struct {
	job     *job
	ctx     context.Context
	message *Message
	reply   chan error
}

func (batchHandler) Handle(ctx context.Context, m *Message) error {
	j, ok := ctx.Value(jobKey{}).(*job)
	if !ok {
		return errors.New("a middleware on a batch route did not pass its context on")
	}
	a := arrival{j, ctx, m, make(chan error, 1)}
	select {
	case j.seat.events <- a:
		return <-a.reply
	case <-j.seat.over:
		return errors.New("a middleware on a batch route called the handler after returning")
	}
}

// runBatch runs every job's chain at once, and calls the handler when all have
// reached it or left. Middleware may hold one back, or retry it in place, so
// that can take several rounds.
func (rt *route) runBatch(jobs []*job, results []result) {
	events, over := make(chan arrival), make(chan struct{})
	var chains sync.WaitGroup
	defer chains.Wait()
	defer close(over)
	for i, j := range jobs {
		j.seat = &seat{i, events, over}
		chains.Go(func() {
			defer func() { events <- arrival{} }()
			rt.runChain(j, &results[i])
		})
	}
	var round []arrival
	var late <-chan time.Time
	for active := len(jobs); active > 0 || len(round) > 0; {
		if len(round) < active {
			select {
			case a := <-events:
				if a.reply == nil {
					active--
				} else if round = append(round, a); late == nil {
					// Long enough that a chain which is merely slow keeps its place in the order.
					patience := max(rt.batch.Wait, time.Second)
					if deadline, ok := a.ctx.Deadline(); ok { // most of which is for the handler
						patience = min(patience, time.Until(deadline)/4)
					}
					late = time.After(patience)
				}
				continue
			case <-late:
			}
		}
		rt.handler.(batchHandler).call(round)
		round, late = round[:0], nil
	}
}

func (f batchHandler) call(round []arrival) {
	slices.SortFunc(round, func(a, b arrival) int { return a.job.seat.index - b.job.seat.index })
	jobs, messages := make([]*job, len(round)), make([]*Message, len(round))
	for i, a := range round {
		jobs[i], messages[i] = a.job, a.message
	}
	// On a goroutine of its own, so that the chains get their reply even if it exits.
	err := errGoexit
	var handler sync.WaitGroup
	handler.Go(func() {
		err = protect(func() error { return f(context.WithValue(round[0].ctx, batchKey{}, jobs), messages) })
	})
	handler.Wait()

	some, partial := err.(BatchError) //nolint:errorlint // joined with another error, it would hide that one
	for i := range some {
		if i < 0 || i >= len(round) {
			partial, err = false, fmt.Errorf("BatchError names message %d of a batch of %d: %w", i, len(round), err)
		}
	}
	for i, a := range round {
		if partial {
			a.reply <- some[i]
		} else {
			a.reply <- err
		}
	}
}
