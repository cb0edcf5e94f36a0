package memory

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// The priorities of a quorum queue. Before RabbitMQ 4.3 it knows only high and
// normal ones, and serves highInARow high ones for each of the others.
const (
	highPriority, highInARow         = 5, 2
	unsetPriority, maxStrictPriority = 4, 31
)

// ready holds the messages that wait in a queue, in the order it serves them.
//
// A classic queue goes by priority and then by age, and a returned message
// regains its place. A quorum queue serves returned messages first, as they
// came back, and then goes by priority.
type ready struct {
	quorum, strict bool
	returned       entryHeap
	levels         []entryHeap // by rising priority; a classic queue has one
	served         int         // messages since the last round of highInARow+1 began
	count, bytes   int
}

func newReady(r rules) ready {
	byPriority := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(min(b.Priority, r.maxPriority), min(a.Priority, r.maxPriority)), bySequence(a, b))
	}
	levels := []entryHeap{{compare: byPriority}}
	if r.strictPriorities {
		levels = slices.Repeat(levels, maxStrictPriority+1)
	} else if r.quorum {
		levels = slices.Repeat(levels, 2)
	}
	return ready{quorum: r.quorum, strict: r.strictPriorities, returned: entryHeap{compare: bySequence}, levels: levels}
}

func (r *ready) push(e *entry, returned bool) {
	to := &r.levels[0]
	switch {
	case !r.quorum:
	case returned:
		to = &r.returned
	case r.strict:
		to = &r.levels[min(cmp.Or(e.Priority, unsetPriority), maxStrictPriority)]
	case e.Priority >= highPriority:
		to = &r.levels[1]
	}
	heap.Push(to, e)
	r.count, r.bytes = r.count+1, r.bytes+len(e.Body)
}

// next returns the heap to be served. There must be a message.
func (r *ready) next() *entryHeap {
	if r.returned.Len() > 0 {
		return &r.returned
	}
	top := len(r.levels) - 1
	for r.levels[top].Len() == 0 {
		top--
	}
	high, normal := &r.levels[top], &r.levels[0]
	if !r.strict && r.served == highInARow && normal.Len() > 0 && bySequence(normal.first(), high.first()) < 0 {
		return normal
	}
	return high
}

func (r *ready) pop() *entry { return r.popFrom(r.next()) }

func (r *ready) popFrom(from *entryHeap) *entry {
	if from != &r.returned {
		r.served = (r.served + 1) % (highInARow + 1)
	}
	e := heap.Pop(from).(*entry)
	r.count, r.bytes = r.count-1, r.bytes-len(e.Body)
	return e
}

// popExpired removes a message whose time has passed, or returns nil. Only the
// next one to be served can expire or, with strict priorities, the first of each.
func (r *ready) popExpired(passed func(due time.Time) bool) *entry {
	expired := func(h *entryHeap) bool { return h.Len() > 0 && !h.first().due.IsZero() && passed(h.first().due) }
	if next := r.next(); expired(next) {
		return r.popFrom(next)
	}
	for i := 0; r.strict && i < len(r.levels); i++ {
		if expired(&r.levels[i]) {
			return r.popFrom(&r.levels[i])
		}
	}
	return nil
}

func bySequence(a, b *entry) int { return cmp.Compare(a.sequence, b.sequence) }

// entryHeap is a [heap.Interface].
type entryHeap struct {
	entries []*entry
	compare func(a, b *entry) int
}

func (l *entryHeap) first() *entry      { return l.entries[0] }
func (l *entryHeap) Len() int           { return len(l.entries) }
func (l *entryHeap) Less(i, j int) bool { return l.compare(l.entries[i], l.entries[j]) < 0 }
func (l *entryHeap) Swap(i, j int)      { l.entries[i], l.entries[j] = l.entries[j], l.entries[i] }
func (l *entryHeap) Push(e any)         { l.entries = append(l.entries, e.(*entry)) }

func (l *entryHeap) Pop() any {
	last := len(l.entries) - 1
	e := l.entries[last]
	l.entries[last], l.entries = nil, l.entries[:last]
	return e
}
