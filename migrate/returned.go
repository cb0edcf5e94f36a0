package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/broker"
)

const (
	// maxReturned is more than the window of a router or a transfer. A queue has
	// more returned messages only if their order is lost already.
	maxReturned = 4 * maxWindow

	// returnedPatience is how long a message that was counted may take to come. It may have expired.
	returnedPatience = 2 * time.Second
)

// gatherReturned takes the messages that were returned to a quorum queue, of the
// ready ones that it has, and puts them in order.
//
// Such a queue delivers returned messages first, and puts one that comes back
// again behind the others. So a consumer that stopped after taking only some of
// them, such as a run that was killed, leaves earlier messages behind later ones.
// But those earlier ones have then been returned more often.
func (t *transfer) gatherReturned(ctx context.Context, ready int) error {
	t.gathered = nil
	defer func() {
		slices.SortStableFunc(t.gathered, func(a, b *broker.Delivery) int { return b.Returns - a.Returns })
	}()
	size, heardAt := 0, time.Now()
	for len(t.gathered) < min(ready, maxReturned) && size < 4*maxHeldBytes && time.Since(heardAt) < returnedPatience {
		select {
		case d := <-t.deliveries:
			if t.gathered = append(t.gathered, d); d.Returns == 0 {
				return nil
			}
			size, heardAt = size+len(d.Body), time.Now()
		case <-time.After(idleAfter):
			if window := t.consumer.Window(); len(t.gathered) >= window {
				t.consumer.Resize(max(min(16*window, maxWindow), len(t.gathered)+1))
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
