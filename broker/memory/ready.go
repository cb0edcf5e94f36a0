package memory

import (
	"cmp"
	"container/heap"
)

const (
	highPriority = 5 // and above, to a quorum queue
	highTurns    = 2 // that it gives such messages for each turn of the others
)

// ready holds the messages that wait in a queue, in the order it serves them.
//
// A classic queue goes by priority and then by age, and a returned message
// regains its place. A quorum queue serves returned messages first, as they
// came back, and then takes turns between high priorities and the rest.
type ready struct {
	quorum                 bool
	returned, high, normal line
	turn                   int
	count, bytes           int
}

func newReady(r rules) ready {
	byPriority := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(min(b.Priority, r.maxPriority), min(a.Priority, r.maxPriority)), bySequence(a, b))
	}
	return ready{quorum: r.quorum, returned: line{compare: bySequence}, high: line{compare: bySequence}, normal: line{compare: byPriority}}
}

func (r *ready) push(e *entry, returned bool) {
	to := &r.normal
	if r.quorum && returned {
		to = &r.returned
	} else if r.quorum && e.Priority >= highPriority {
		to = &r.high
	}
	heap.Push(to, e)
	r.count, r.bytes = r.count+1, r.bytes+len(e.Body)
}

// next returns the line to be served. There must be a message.
func (r *ready) next() *line {
	switch {
	case r.returned.Len() > 0:
		return &r.returned
	case r.high.Len() == 0:
		return &r.normal
	case r.turn == highTurns && r.normal.Len() > 0 && bySequence(r.normal.first(), r.high.first()) < 0:
		return &r.normal
	}
	return &r.high
}

func (r *ready) pop() *entry {
	from := r.next()
	if from != &r.returned {
		r.turn = (r.turn + 1) % (highTurns + 1)
	}
	e := heap.Pop(from).(*entry)
	r.count, r.bytes = r.count-1, r.bytes-len(e.Body)
	return e
}

func bySequence(a, b *entry) int { return cmp.Compare(a.sequence, b.sequence) }

// line is a [heap.Interface].
type line struct {
	entries []*entry
	compare func(a, b *entry) int
}

func (l *line) first() *entry      { return l.entries[0] }
func (l *line) Len() int           { return len(l.entries) }
func (l *line) Less(i, j int) bool { return l.compare(l.entries[i], l.entries[j]) < 0 }
func (l *line) Swap(i, j int)      { l.entries[i], l.entries[j] = l.entries[j], l.entries[i] }
func (l *line) Push(e any)         { l.entries = append(l.entries, e.(*entry)) }

func (l *line) Pop() any {
	last := len(l.entries) - 1
	e := l.entries[last]
	l.entries[last], l.entries = nil, l.entries[:last]
	return e
}
