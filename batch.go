package warren

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/consume"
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
// batches, in queue order. If f returns a [BatchError], only the messages that it
// names fail. After another error or a panic, f is called again with each half of
// the batch, and so on, until the messages that fail by themselves are found. An
// error that asks for a retry, a requeue or the like applies to all.
//
// Each message passes through the middleware by itself, and has its own outcome
// and retries. The context that f gets is that of the first.
func (r *Router) HandleBatch(queueID string, b Batch, f func(context.Context, []*Message) error, opts ...RouteOption) {
	var h Handler
	if f != nil {
		h = HandlerFunc(consume.JoinBatch)
	}
	rt := r.newRoute(queueID, h, opts)
	rt.batch = &consume.Batch{Size: b.Size, Wait: b.Wait, Handle: func(ctx context.Context, msgs []*Message) (map[int]error, error) {
		err := f(ctx, msgs)
		if some, ok := err.(BatchError); ok { //nolint:errorlint // joined with another error, it would hide that one
			return some, nil
		}
		return nil, err
	}}
	r.register(rt)
}
