package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/broker"
)

var errSkipped = errors.New("it was left out of its batch, and will be in another")

// batch runs each message's chain on a goroutine of its own, and calls the batch
// handler when all have reached its end or returned. Middleware may hold one back
// or retry it, and a call that fails is split in halves, so that can take many calls.
type batch struct {
	*worker
	events chan event
	over   chan struct{}

	// Only the worker's goroutine uses these.
	pending  []*entry // by index
	returned []bool   // for each job, whether its chain has returned
	chains   int      // how many have not
	groups   int      // how many halves have been made
	culprit  int      // the index of the latest message that failed by itself in a half, or -1
}

// event is a chain reaching the batch handler or, with no entry, returning.
type event struct {
	index int
	entry *entry
}

// entry is a message that waits for a call of the batch handler.
type entry struct {
	index   int
	ctx     context.Context
	message *broker.Message
	reply   chan error
	group   int       // the half that it is in, or 0
	before  *snapshot // the message as it was before the first call
}

// JoinBatch is the end of a message's chain on a route that takes batches. It
// returns that message's result once the batch handler has had it.
func JoinBatch(ctx context.Context, m *broker.Message) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return errors.New("a middleware on a batch route did not pass its context on")
	}
	e := &entry{index: c.index, ctx: ctx, message: m, reply: make(chan error, 1)}
	select {
	case c.batch.events <- event{c.index, e}:
		return <-e.reply
	case <-c.batch.over:
		return errors.New("a middleware on a batch route called the handler after returning")
	}
}

func (w *worker) runBatch() {
	n := len(w.jobs)
	b := &batch{worker: w, events: make(chan event), over: make(chan struct{}), returned: make([]bool, n), chains: n, culprit: -1}
	var chains sync.WaitGroup
	defer chains.Wait()
	defer close(b.over)
	for i := range n {
		chains.Go(func() {
			defer func() { b.events <- event{index: i} }()
			w.runChain(i, b)
		})
	}
	for progressed := true; b.chains > 0 || len(b.pending) > 0; progressed = b.step() {
		if !progressed {
			b.note(<-b.events)
		}
		b.gather()
	}
}

// gather waits until every chain has reached the handler or returned, or until
// those that have reached it have waited long enough for the others.
func (b *batch) gather() {
	defer func() { slices.SortStableFunc(b.pending, func(x, y *entry) int { return x.index - y.index }) }()
	var late <-chan time.Time
	for len(b.pending) < b.chains {
		if late == nil && len(b.pending) > 0 {
			// This is long enough that a chain which is merely slow keeps its place.
			patience := max(b.route.config.Batch.Wait, time.Second)
			if deadline, ok := b.pending[0].ctx.Deadline(); ok { // most of which is for the handler
				patience = min(patience, time.Until(deadline)/4)
			}
			late = time.After(patience)
		}
		select {
		case e := <-b.events:
			b.note(e)
		case <-late:
			return
		}
	}
}

func (b *batch) note(e event) {
	if e.entry != nil {
		b.pending = append(b.pending, e.entry)
		return
	}
	b.returned[e.index] = true
	b.chains--
	// The chain has returned, so its result is this goroutine's to change.
	if result := &b.results[e.index]; result.Action == Requeue && b.wasSkipped(result.err) {
		result.skipped = true
	}
}

func (b *batch) wasSkipped(err error) (skipped bool) {
	_ = b.route.config.protect(func() error { skipped = errors.Is(err, errSkipped); return nil })
	return skipped
}

// step answers some pending entries or splits them, and reports whether it could.
func (b *batch) step() bool {
	requeue := b.route.config.Errors.Requeue
	if i := b.culprit; i >= 0 && b.returned[i] && (b.results[i].Action == Requeue || b.results[i].Action == Throttle) {
		// Middleware, such as a breaker, holds that the fault is not that message's.
		// Further calls would then only trouble a dependency that is down.
		b.culprit = -1
		halves := slices.DeleteFunc(slices.Clone(b.pending), func(e *entry) bool { return e.group == 0 })
		b.answer(halves, func(int) error { return requeue(errors.New("another message of its batch was requeued")) })
		return true
	}
	free, overtaking := b.byKey()
	if len(overtaking) > 0 {
		b.answer(overtaking, func(int) error { return requeue(errSkipped) })
		return true
	}
	if len(free) == 0 {
		return len(b.pending) == 0
	}
	first := free[0]
	group := slices.DeleteFunc(free, func(e *entry) bool { return e.group != first.group })
	if first.group == 0 || first.ctx.Err() == nil {
		b.call(group)
		return true
	}
	for _, e := range group { // their time has run out, so they start afresh in a batch of this size
		b.jobs[e.index].batchLimit = len(group)
	}
	b.answer(group, func(int) error { return requeue(errSkipped) })
	return true
}

// byKey returns the pending entries that may be handled now, and those that would
// overtake a failed message of their key. The rest wait for an earlier one.
func (b *batch) byKey() (free, overtaking []*entry) {
	if !b.route.config.ordered() {
		return slices.Clone(b.pending), nil
	}
	failed, absent, groupOf := map[string]bool{}, map[string]bool{}, map[string]int{}
	rest := b.pending
	for i, j := range b.jobs {
		if len(rest) == 0 || rest[0].index != i {
			failed[j.key] = failed[j.key] || b.returned[i] && b.results[i].err != nil
			absent[j.key] = absent[j.key] || !b.returned[i]
		}
		for ; len(rest) > 0 && rest[0].index == i; rest = rest[1:] {
			group, seen := groupOf[j.key]
			switch e := rest[0]; {
			case failed[j.key]:
				overtaking = append(overtaking, e)
			case absent[j.key] || seen && group != e.group:
				absent[j.key] = true
			default:
				free, groupOf[j.key] = append(free, e), e.group
			}
		}
	}
	return free, overtaking
}

// call passes entries to the batch handler. If it fails them all with no word on
// what is at fault, they stay pending as two halves.
func (b *batch) call(entries []*entry) {
	config := &b.route.config
	jobs, messages := make([]*job, len(entries)), make([]*broker.Message, len(entries))
	for i, e := range entries {
		if e.before != nil {
			*e.message = *e.before.restore()
		} else if len(entries) > 1 {
			e.before = takeSnapshot(e.message)
		}
		jobs[i], messages[i] = b.jobs[e.index], e.message
	}
	// It has a goroutine of its own, so that the chains get their answer even if it exits.
	var some map[int]error
	var handler sync.WaitGroup
	all := errGoexit
	handler.Go(func() {
		all = config.protect(func() (err error) {
			some, err = config.Batch.Handle(context.WithValue(entries[0].ctx, batchJobsKey{}, jobs), messages)
			return err
		})
	})
	handler.Wait()

	if all != nil && config.outcome(all).Action == DeadLetter {
		if len(entries) > 1 {
			for i, e := range entries {
				e.group = b.groups + 1 + 2*i/len(entries)
			}
			b.groups += 2
			return
		}
		b.culprit = entries[0].index
	}
	for i, err := range some {
		if i < 0 || i >= len(entries) {
			all = errors.Join(fmt.Errorf("BatchError names message %d of a batch of %d", i, len(entries)), err)
		}
	}
	b.answer(entries, func(i int) error {
		if all != nil {
			return all
		}
		return some[i]
	})
}

// answer lets the chains of entries go on, each with its error.
func (b *batch) answer(entries []*entry, errorOf func(i int) error) {
	for i, e := range entries {
		if e.before != nil {
			e.before.release()
		}
		e.reply <- errorOf(i)
		e.group = -1
	}
	b.pending = slices.DeleteFunc(b.pending, func(e *entry) bool { return e.group < 0 })
}
