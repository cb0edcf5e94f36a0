package warren

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// maxHeldBytes bounds a self-tuned window that fills with far larger bodies than
// it was sized for. Past it the route gives them back and starts small again.
const maxHeldBytes = 512 << 20

// subscription is one consumer, from its start to its end. A delivery is settled
// only through the subscription it came from.
type subscription struct {
	route    *route
	consumer broker.Consumer // set before any job is taken

	open     context.Context // ends when the broker has taken back what is unsettled
	lose     context.CancelFunc
	intake   context.Context // ends when no new message is started
	noIntake context.CancelFunc

	// Guarded by route.mu.
	ending    bool
	spent     bool   // it holds too much, or has held it too long, and must start afresh
	lastBegun uint64 // the latest unpacked delivery of which a part has begun
	worn      []*job // to be sent round before the channel closes
}

// subscribe starts a consumer: if the queue was missing, not while the reconciler may be making it.
func (rt *route) subscribe(ctx context.Context, missing bool) (s *subscription, err error) {
	if missing {
		rt.router.reconciler.BetweenSweeps(func() { s, err = rt.subscribe(ctx, false) })
		return s, err
	}
	s = &subscription{route: rt}
	s.open, s.lose = context.WithCancel(rt.life)
	s.intake, s.noIntake = context.WithCancel(s.open)
	var window int
	rt.locked(func() { window = rt.tuner.restart() })
	consumer, err := rt.router.broker.Consume(ctx, rt.info.Queue.Name, window, s.receive)
	if err != nil {
		s.lose()
		return nil, err
	}
	rt.locked(func() {
		s.consumer, rt.sub = consumer, s
		rt.work.Broadcast()
	})
	rt.setState(RouteConsuming, nil)
	rt.tasks.Go(func() {
		ticks := time.NewTicker(rt.maxHold / 8)
		defer ticks.Stop()
		for s.open.Err() == nil {
			select {
			case <-consumer.Done():
				s.abandon()
			case <-ticks.C:
				rt.locked(func() { rt.backlog.each(s.checkAge) })
			case <-s.open.Done():
			}
		}
	})
	return s, nil
}

// maxHold is how long a delivery may wait for a worker: well within the consumer
// timeout, which would close the channel under the handlers that are running.
func maxHold(q topology.QueueSpec) time.Duration {
	timeout := 30 * time.Minute // RabbitMQ's default
	if ms, ok := field.Int(q.Arguments["x-consumer-timeout"]); ok && ms > 0 {
		timeout = time.Duration(min(ms, math.MaxInt32)) * time.Millisecond
	}
	return timeout * 2 / 3
}

// checkAge has s start afresh if j has waited too long. The caller holds the lock.
func (s *subscription) checkAge(j *job) {
	if !s.spent && time.Since(j.arrived) > s.route.maxHold {
		s.spent = true
		s.route.changed.Broadcast()
	}
}

// receive queues a delivery for the workers.
func (s *subscription) receive(d *broker.Delivery) {
	rt, j := s.route, &job{sub: s, Delivery: d}
	jobs := j.split()
	if jobs == nil {
		jobs = []*job{j}
	}
	for _, j := range jobs {
		j.label()
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if s.ending {
		s.setAside(j)
		return
	}
	for _, j := range jobs {
		rt.backlog.push(j)
		rt.work.Signal()
	}
	if rt.backlog.bytes > maxHeldBytes && rt.tuner.oversized() {
		s.spent = true
		rt.changed.Broadcast()
	}
}

// serve returns nil when ctx ends, or once it has closed s for a pause. If the
// broker ends s, it returns why.
func (s *subscription) serve(ctx context.Context) error {
	rt := s.route
	lost := func() bool { return s.open.Err() != nil }
	// Closing the last consumer of an auto-delete queue would delete it, so
	// that one holds what it has while paused.
	holds := rt.info.Queue.AutoDelete
	if !rt.await(ctx, func() bool { return lost() || !holds && (rt.paused || s.spent) }) {
		return nil
	}
	s.stopIntake()
	if !rt.await(ctx, func() bool { return lost() || !s.inUse() && rt.backlog.size+rt.backlog.settling == 0 }) {
		return nil
	}
	err := s.consumer.Err()
	s.close()
	return err
}

// inUse reports whether a worker has a delivery that it has not acknowledged.
// The caller holds the lock.
func (s *subscription) inUse() bool {
	return slices.ContainsFunc(s.route.workers, func(w *worker) bool { return slices.ContainsFunc(w.jobs, (*job).held) })
}

// stopIntake drops the jobs that have not begun. A partial batch and the rest
// of a delivery whose first part has begun are still owed their turn.
func (s *subscription) stopIntake() {
	rt := s.route
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if s.ending {
		return
	}
	s.ending = true
	s.noIntake()
	room := rt.info.BatchSize
	if rt.paused {
		room = 0
	}
	for _, j := range rt.backlog.remove(func(j *job) bool {
		if j.Tag < s.lastBegun && rt.backlog.keys != nil {
			return false // a part that is owed its turn may be behind it
		}
		if room--; room >= 0 && j.whole != nil {
			j.whole.begun = true
		}
		return room < 0 && (j.whole == nil || !j.whole.begun)
	}) {
		s.setAside(j)
	}
	rt.work.Broadcast()
}

// setAside leaves j for the closing of the channel to give back. The caller holds the lock.
func (s *subscription) setAside(j *job) {
	if j.renewable() && s.open.Err() == nil {
		s.worn = append(s.worn, j)
	}
}

// abandon ends the work on deliveries that the broker has taken back.
func (s *subscription) abandon() {
	rt := s.route
	rt.mu.Lock()
	defer rt.mu.Unlock()
	s.ending = true
	s.lose()
	rt.backlog.remove(func(j *job) bool { return j.sub == s })
	for _, w := range rt.workers {
		if len(w.jobs) > 0 && w.jobs[0].sub == s && !slices.ContainsFunc(w.jobs, func(j *job) bool { return j.early.Load() }) {
			w.interrupt(ErrDeliveryLost)
		}
	}
	rt.changed.Broadcast()
}

// close gives back what is unsettled.
func (s *subscription) close() {
	rt := s.route
	var worn []*job
	rt.locked(func() { worn, s.worn = s.worn, nil })
	within := func(f func(context.Context)) {
		ctx, cancel := context.WithTimeout(rt.life, settleGrace)
		defer cancel()
		f(ctx)
	}
	within(func(ctx context.Context) { s.renew(ctx, worn) })
	within(func(ctx context.Context) { _ = s.consumer.Close(ctx) }) // if it fails, the broker redelivers
	s.abandon()
	rt.locked(func() { rt.sub = nil })
}

func (s *subscription) ackEarly(ctx context.Context, jobs []*job) error {
	if !slices.ContainsFunc(jobs, func(j *job) bool { return !j.acked.Load() }) {
		return nil
	}
	if s.open.Err() != nil {
		return ErrDeliveryLost
	}
	for _, j := range jobs {
		j.early.Store(true)
		j.settle(broker.Ack)
	}
	err := s.consumer.Sync(ctx)
	s.route.locked(func() {
		s.route.changed.Broadcast()
		s.route.work.Signal() // a suspect may have been waiting for these, or others for a suspect
	})
	if err != nil {
		return cmp.Or(ctx.Err(), ErrDeliveryLost)
	}
	for _, j := range jobs {
		j.acked.Store(true)
	}
	return nil
}
