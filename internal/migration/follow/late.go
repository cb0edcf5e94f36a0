package follow

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// Consume is [broker.Broker.Consume], and also puts the late messages of a
// migration in their right place.
//
// When publishers are led to the new queue, their last few messages are still on
// the way there, and newer ones overtake them. So the queue has the messages that
// were moved in time, and then the late ones mixed with the new. The migration
// leaves a second copy of the late ones, in order, in a queue of their own. At the
// first message that was not moved in time, the consumer holds back what follows
// and delivers those copies as previews. How a preview is settled is then applied
// to its original, which is not delivered. Nothing depends on the previews: without
// them the originals are delivered as they come.
func (w *Watcher) Consume(ctx context.Context, q topology.QueueSpec, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	name := migration.Of(q.Name).Late
	hasLate, err := w.has(ctx, w.current(), name, func(ctx context.Context, name string) error {
		_, err := w.broker.InspectQueue(ctx, name)
		return err
	})
	if err != nil {
		return nil, err
	} else if !hasLate {
		return w.broker.Consume(ctx, q.Name, window, deliver)
	}
	c := &reorderer{
		broker: w.broker, queue: q.Name, lateQueue: name, deliver: deliver,
		news: make(chan struct{}, 1), done: make(chan struct{}),
		previewed: map[int64]*pair{}, unsettled: map[uint64]*pair{},
	}
	if c.Consumer, err = w.broker.Consume(ctx, q.Name, window, c.receive(&c.originals)); err != nil {
		return nil, err
	}
	// Consumers that compete keep no order, and each would get only some originals.
	// They are counted now, because a quorum queue counts one twice while it resizes.
	if load, _ := w.broker.InspectQueue(ctx, q.Name); load.Consumers > 1 && !q.SingleActiveConsumer {
		_ = w.broker.DeleteQueue(ctx, name) // or else it expires
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.run(ctx)
	return c, nil
}

// previewTag sets the tags of previews apart from those of the queue's own deliveries.
const previewTag = 1 << 63

// previewPatience is how long previews that were counted may take to come.
const previewPatience = 5 * time.Second

// reorderer is a consumer of a queue that has late messages.
type reorderer struct {
	broker.Consumer
	broker    broker.Broker
	queue     string
	lateQueue string
	deliver   func(*broker.Delivery) // only run calls it

	news chan struct{} // tells run that something has changed
	stop context.CancelFunc
	done chan struct{}

	mu                  sync.Mutex
	originals, previews []*broker.Delivery // received, and not yet looked at
	late                broker.Consumer
	previewed           map[int64]*pair  // by the value of migration.HeaderLate
	unsettled           map[uint64]*pair // by the tag of the preview
}

// pair is a preview and its original.
type pair struct {
	how      broker.Settlement // of the preview; 0 until it is settled
	original uint64            // its tag; 0 until it has come
}

func (c *reorderer) receive(list *[]*broker.Delivery) func(*broker.Delivery) {
	return func(d *broker.Delivery) {
		c.mu.Lock()
		*list = append(*list, d)
		c.mu.Unlock()
		c.wake()
	}
}

func (c *reorderer) wake() {
	select {
	case c.news <- struct{}{}:
	default:
	}
}

func (c *reorderer) take(list *[]*broker.Delivery) (taken []*broker.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, *list = *list, nil
	return taken
}

func (c *reorderer) run(ctx context.Context) {
	defer close(c.done)
	for previewsDue := true; ; {
		select {
		case <-c.news:
		case <-c.Consumer.Done():
			return
		case <-ctx.Done():
			return
		}
		for _, d := range c.take(&c.originals) {
			if previewsDue && followsTheBacklog(d) {
				previewsDue = false
				c.deliverPreviews(ctx)
				c.wake() // it has used up the news of originals that came meanwhile
			}
			if ctx.Err() != nil {
				return
			}
			if !c.wasPreviewed(d) {
				c.deliver(d)
			}
		}
	}
}

// followsTheBacklog reports whether d is a late message, or was published through
// an exchange after the switch. A retry has no place in the order.
func followsTheBacklog(d *broker.Delivery) bool {
	return d.Headers[migration.HeaderLate] != nil || !d.Moved && d.Exchange != "" && d.Attempt == 1
}

// deliverPreviews returns once all previews are delivered, and deletes their
// queue. It gives up at any error, which costs only the order.
func (c *reorderer) deliverPreviews(ctx context.Context) {
	waiting, err := c.broker.InspectQueue(ctx, c.lateQueue)
	if err != nil {
		return
	}
	late, err := c.broker.Consume(ctx, c.lateQueue, max(c.Window(), 1), c.receive(&c.previews))
	if err != nil {
		return
	}
	defer func() {
		c.mu.Lock()
		c.late = nil
		c.mu.Unlock()
		closing, cancel := wait.Outlast(ctx, time.Second)
		defer cancel()
		_ = late.Close(closing) // previews that it gives back are only delivered again
	}()
	c.mu.Lock()
	c.late = late
	c.mu.Unlock()
	for left := waiting.Messages; left > 0; {
		select {
		case <-c.news:
		case <-time.After(previewPatience):
			if waiting, err := c.broker.InspectQueue(ctx, c.lateQueue); err != nil || waiting.Messages == 0 {
				left = 0
			}
		case <-c.Consumer.Done():
			return
		case <-ctx.Done():
			return
		}
		for _, d := range c.take(&c.previews) {
			left--
			c.preview(d)
		}
	}
	_ = c.broker.DeleteQueue(ctx, c.lateQueue) // or else it expires
}

func (c *reorderer) preview(d *broker.Delivery) {
	id, _ := field.Int(d.Headers[migration.HeaderLate])
	delete(d.Headers, migration.HeaderLate)
	d.Queue, d.Tag = c.queue, d.Tag|previewTag
	p := &pair{}
	c.mu.Lock()
	c.previewed[id], c.unsettled[d.Tag] = p, p
	c.mu.Unlock()
	c.deliver(d)
}

// wasPreviewed reports whether d is the original of a preview, and so is taken care of.
func (c *reorderer) wasPreviewed(d *broker.Delivery) bool {
	id, isLate := field.Int(d.Headers[migration.HeaderLate])
	if !isLate {
		return false
	}
	delete(d.Headers, migration.HeaderLate)
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.previewed[id]
	if p == nil {
		return false
	}
	delete(c.previewed, id) // if it is given back, it comes as itself
	p.original = d.Tag
	c.settleOriginal(p)
	return true
}

func (c *reorderer) settleOriginal(p *pair) {
	if p.how != 0 && p.original != 0 {
		c.Consumer.Settle(p.original, p.how)
	}
}

func (c *reorderer) Settle(tag uint64, how broker.Settlement) {
	if tag&previewTag == 0 {
		c.Consumer.Settle(tag, how)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.unsettled[tag]; p != nil {
		delete(c.unsettled, tag)
		p.how = how
		c.settleOriginal(p)
		if c.late != nil {
			c.late.Settle(tag&^previewTag, broker.Ack) // which makes room for the next
		}
	}
}

func (c *reorderer) Close(ctx context.Context) error {
	c.stop()
	<-c.done
	return c.Consumer.Close(ctx)
}

func (c *reorderer) Done() <-chan struct{} { return c.done }
