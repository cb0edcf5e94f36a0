package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// phase is how far a subscription has come.
type phase uint8

const (
	opening phase = iota // deliveries are gathered, and none runs
	open
	ended // the broker has taken back what was unsettled
)

// subscription is the time from one start of consuming to its end. A delivery is
// settled only through the subscription that it came from. The route's lock guards it.
type subscription struct {
	main    *source
	holding *holding // nil unless the holding queue is in use

	phase  phase
	ending string // why it must be replaced, if it must
	err    error  // why the broker ended it, if it did

	sending    context.Context // ends with the subscription, or when shutdown has no more time
	endSending context.CancelFunc
	over       chan struct{} // closed when it has ended
	draining   chan struct{} // closed from the start, for handlers that begin during a drain

	probing          bool // the window is one, until a delivery comes that is no suspect
	sawHealthy       bool
	skippedGathering bool // the queue was known to be in order
	received         int
	sawFresh         bool   // a delivery has come that was never returned, so all that were have come
	gathered         []*job // what an ordered route has received while it opens

	dropped []dropped // deliveries that did not fit in memory
}

// dropped is a delivery of which only the tag was kept.
type dropped struct {
	tag     uint64
	returns int
}

func (s *subscription) overflowed() bool { return s != nil && len(s.dropped) > 0 }

func (s *subscription) sources() []*source {
	if s.holding != nil {
		return []*source{&s.holding.source, s.main}
	}
	return []*source{s.main}
}

// subscribe starts a subscription, and returns once messages may run.
func (r *Route) subscribe(ctx context.Context, queueWasMissing bool) (err error) {
	c := &r.config
	s := &subscription{over: make(chan struct{}), draining: make(chan struct{}), skippedGathering: r.inOrder}
	s.main = &source{sub: s}
	s.sending, s.endSending = context.WithCancel(r.sending)
	close(s.draining)
	r.locked(func() { r.sub = s })

	returned, err := r.prepare(ctx, s)
	if err != nil {
		return err
	}
	var window int
	r.locked(func() {
		r.window.began, r.window.count, r.window.spent = time.Now(), 0, 0
		r.window.perMessage = 0
		if window, _ = r.wantedWindow(); returned > 0 && c.suspendable() && c.Prefetch == 0 {
			s.probing, window = true, 1
		}
		r.window.current = window
	})
	var consumer broker.Consumer
	consume := func() {
		consumer, err = c.Shared.reconciler.Migrations().Consume(ctx, c.Queue, window, func(d *broker.Delivery) { r.receive(s, d) })
	}
	if queueWasMissing {
		c.Shared.reconciler.BetweenSweeps(consume)
	} else {
		consume()
	}
	if err != nil {
		return err
	}
	r.locked(func() { s.main.Consumer = consumer })
	r.watch(s.main)
	return r.gather(ctx, s, returned)
}

// prepare returns how many messages that were returned to the queue may be waiting
// in it. On an ordered route it first takes those of the holding queue.
func (r *Route) prepare(ctx context.Context, s *subscription) (returned int, err error) {
	c := &r.config
	if c.Precondition != nil {
		if err := c.Precondition(ctx); err != nil {
			return 0, err
		}
	}
	if c.ordered() && c.mayHold() {
		if err := r.loadHeld(ctx, s); err != nil {
			return 0, err
		}
	}
	if c.Queue.Type != topology.Quorum && !c.Queue.External || r.inOrder {
		return 0, nil
	}
	state, err := r.inspect(ctx, c.Queue.Name)
	return state.Messages, err
}

// inspect returns the state of a queue. A quorum queue that is slow to answer says
// that it is empty, so an ordered route asks twice.
func (r *Route) inspect(ctx context.Context, queue string) (topology.QueueState, error) {
	state, err := r.config.Broker.InspectQueue(ctx, queue)
	if err == nil && state == (topology.QueueState{}) && r.config.ordered() {
		state, err = r.config.Broker.InspectQueue(ctx, queue)
	}
	if errors.Is(err, topology.ErrAccessRefused) && queue == r.config.Queue.Name {
		return topology.QueueState{Messages: 1 << 16}, nil // two versions of RabbitMQ refuse a mere consumer
	}
	return state, err
}

// gather waits until the messages that were returned to the queue have arrived,
// of which there are at most the given number. Then the suspects among them can be
// made safe before anything runs, and an ordered route can restore their order.
func (r *Route) gather(ctx context.Context, s *subscription, returned int) error {
	const poll, patience = 20 * time.Millisecond, 250 * time.Millisecond
	ordered, heardAt := r.config.ordered(), time.Now()
	if ordered {
		if err := r.checkSoleConsumer(ctx); err != nil {
			return err
		}
	}
	for received := 0; ; {
		var complete bool
		r.locked(func() {
			if s.received != received {
				received, heardAt = s.received, time.Now()
			}
			complete = s.sawFresh || received >= returned || s.phase == ended
		})
		full, quiet := received >= s.main.Window(), time.Since(heardAt) > patience
		switch {
		case complete, !ordered && (full || quiet):
			return nil
		case quiet: // they may have expired
			if state, err := r.inspect(ctx, r.config.Queue.Name); err != nil || state.Messages == 0 && time.Since(heardAt) > 8*patience {
				return err
			}
			wait.Sleep(ctx, patience)
		}
		if full {
			s.main.Resize(2 * received)
		}
		select {
		case <-r.changed:
		case <-time.After(poll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// open lets the messages of s run. The caller holds the lock.
func (r *Route) open(s *subscription) {
	for _, j := range s.gathered {
		r.admit(j)
	}
	s.phase, s.gathered, r.reviewDue = open, nil, true
	r.lastPart, r.lastOwed, r.reviews.interruption = 0, 0, ""
	r.steer()
}

// receive takes a delivery from the route's own queue. It never blocks.
func (r *Route) receive(s *subscription, d *broker.Delivery) {
	r.config.Shared.reconciler.KeepRank(&d.Message)
	j, _ := r.newJob(s.main, d)
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.phase == ended {
		return
	}
	s.received++
	s.sawFresh, s.sawHealthy = s.sawFresh || d.Returns == 0, s.sawHealthy || !r.atRisk(j) || !j.suspect
	if !s.overflowed() { // or else the next window would be sized for the small ones among those dropped
		r.window.bodySize += (int64(len(d.Body)) - r.window.bodySize) / int64(min(s.received, 16))
	}
	if r.dormant || s.phase == opening {
		r.dormant = false
		r.notify()
	}
	r.remember(j)
	switch {
	case s.phase == opening && r.config.ordered():
		r.gatherInOrder(s, j)
	case s.overflowed() || r.overflows(j):
		r.drop(s, j)
	default:
		if r.admit(j); s.probing || r.atRisk(j) {
			r.requestReview()
		}
		r.wakeWorker()
	}
}

// newJob makes a job of a delivery, and returns the fields of its note.
func (r *Route) newJob(from *source, d *broker.Delivery) (*job, map[string]any) {
	both := &struct { // one allocation
		job
		own receipt
	}{}
	j, now := &both.job, time.Now()
	both.own = receipt{source: from, tag: d.Tag, arrived: now, returns: d.Returns, jobs: 1}
	j.message, j.receipt, j.since = &d.Message, &both.own, now
	fields := takeNote(j, d.Queue)
	if d.Queue != r.config.Origin {
		brokerkit.Arrive(d, r.config.Origin)
	}
	j.suspect = j.suspect || d.Returns-r.survivedLosses(now) >= r.config.suspectReturns()
	if why, cut := d.Headers[broker.HeaderUnreadable]; cut {
		j.flaw = fmt.Errorf("%.400v", why)
	}
	return j, fields
}

// admit puts a new job behind all others. The caller holds the lock.
func (r *Route) admit(j *job) {
	r.lastSeq += partsPerDelivery
	if j.seq = r.lastSeq; r.config.ordered() || r.config.Unpack != nil {
		r.backlog.addUnread(j)
	} else {
		r.enqueue(j)
	}
}

// overflows reports whether j, which is counted already, takes the routes over their
// memory limit. A route may always hold one message. An ordered one can give messages
// back only by closing its consumer, which would delete an auto-delete queue, and it
// needs the body of a message that keeps being returned, to save it from the delivery limit.
func (r *Route) overflows(j *job) bool {
	c := &r.config
	if c.ordered() && (c.Queue.AutoDelete || j.returns() >= 2*c.suspectReturns()) {
		return false
	}
	return c.Shared.memoryLeft() < 0 && r.tally.bytes > j.size
}

// drop frees the memory of a new job, which stays unacknowledged until the window
// has been made smaller. The caller holds the lock.
func (r *Route) drop(s *subscription, j *job) {
	r.window.bodySize = max(r.window.bodySize, j.size)
	s.dropped = append(s.dropped, dropped{j.receipt.tag, j.receipt.returns})
	r.forget(j)
	r.notify()
}

// watch ends a subscription when the broker ends one of its consumers.
func (r *Route) watch(src *source) {
	r.watchers.Go(func() {
		select {
		case <-src.Done():
			r.locked(func() { r.abandon(src.sub, src.Err()) })
		case <-src.sub.over:
		}
	})
}

// abandon ends the work on the deliveries of s, which the broker has taken back or
// is about to. The caller holds the lock.
func (r *Route) abandon(s *subscription, err error) {
	if s.phase == ended {
		return
	}
	s.phase, s.err = ended, err
	close(s.over)
	s.endSending()
	r.stopIntake()
	r.leaveAlone(r.alone)
	now := time.Now()
	for _, j := range slices.Concat(r.backlog.remove((*job).lost), s.gathered) {
		if j.due.IsZero() && j.age(now) > longestLocalWait {
			r.window.distrust()
		}
		r.forget(j)
	}
	s.gathered = nil
	for _, w := range r.workers {
		// A handler that has acknowledged early has the only copy of its message.
		if w.sub == s && !slices.ContainsFunc(w.jobs, func(j *job) bool { return j.receipt == nil }) {
			w.interrupt(ErrDeliveryLost)
		}
	}
	if err != nil {
		r.setInterrupted(err)
		r.noteLoss(err, now)
	}
	r.notify()
}

// unsubscribe gives back what the subscription holds, if there is one.
func (r *Route) unsubscribe() {
	s := r.sub
	if s == nil {
		return
	}
	r.replaceBeforeClosing(s)
	r.locked(func() {
		r.inOrder = r.config.ordered() && s.leavesInOrder(r.backlog.size)
		r.abandon(s, nil)
	})
	ctx, cancel := context.WithTimeout(r.values, settleGrace)
	defer cancel()
	for _, src := range s.sources() {
		if src.Consumer != nil {
			_ = src.Close(ctx) // if it fails, the broker delivers again
		}
	}
	r.locked(func() { r.sub = nil })
}
