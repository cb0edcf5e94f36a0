package consume

import (
	"iter"
	"slices"
	"sort"
	"time"
)

// backlog holds the jobs that wait. It has no lock, clock or I/O of its own.
//
// On an ordered route every job is in the line of its key, and only the first of a
// line that has no active job is also in one of the three lists.
type backlog struct {
	unread []*job // deliveries that are not unpacked yet, or whose key is not known

	ready    []*job // in queue order
	suspects []*job // likewise; each must run alone
	sleeping []*job // by when they are due

	lines map[string]*line // nil unless the route is ordered
	size  int
}

// line is the jobs of one key.
type line struct {
	waiting []*job // in queue order
	active  int    // running or settling
}

func (b *backlog) addUnread(j *job) {
	b.unread = insertInOrder(b.unread, j)
	b.size++
}

func (b *backlog) takeUnread() *job {
	b.size--
	j := shift(&b.unread)
	j.stage = running
	return j
}

// add queues a job that is new, or that was active and must run again.
func (b *backlog) add(j *job) {
	wasActive := j.line != nil
	j.stage = waiting
	b.size++
	if b.lines == nil {
		b.offer(j)
		return
	}
	if !wasActive {
		if j.line = b.lines[j.key]; j.line == nil {
			j.line = &line{}
			b.lines[j.key] = j.line
		}
	}
	l := j.line
	if wasActive {
		l.waiting = insertInOrder(l.waiting, j)
		l.active--
	} else {
		l.waiting = append(l.waiting, j)
	}
	if l.active == 0 && (wasActive || len(l.waiting) == 1) {
		b.offer(l.waiting[0])
	}
}

// offer puts a job that no other holds up in the list where it belongs.
func (b *backlog) offer(j *job) {
	switch {
	case !j.due.IsZero():
		at := sort.Search(len(b.sleeping), func(i int) bool { return b.sleeping[i].due.After(j.due) })
		b.sleeping = slices.Insert(b.sleeping, at, j)
	case j.suspect:
		b.suspects = insertInOrder(b.suspects, j)
	default:
		b.ready = insertInOrder(b.ready, j)
	}
}

// wake offers the jobs that are due.
func (b *backlog) wake(now time.Time) {
	for len(b.sleeping) > 0 && !b.sleeping[0].due.After(now) {
		j := shift(&b.sleeping)
		j.due = time.Time{}
		b.offer(j)
	}
}

// start takes the first job of a list.
func (b *backlog) start(list *[]*job) *job {
	j := shift(list)
	if j.line != nil {
		shift(&j.line.waiting)
		j.line.active++
	}
	j.stage = running
	b.size--
	return j
}

// startBatch appends up to n ready jobs to batch, none later than last. Unlike
// start, it takes several of one key.
func (b *backlog) startBatch(batch []*job, n int, last int64, now time.Time) []*job {
	for len(batch) < n && len(b.ready) > 0 && b.ready[0].seq <= last {
		j := b.start(&b.ready)
		batch = append(batch, j)
		if j.line != nil && len(j.line.waiting) > 0 {
			if next := j.line.waiting[0]; !next.suspect && !next.due.After(now) {
				next.due = time.Time{}
				b.offer(next)
			}
		}
	}
	if b.lines != nil {
		b.ready = slices.DeleteFunc(b.ready, func(j *job) bool { return j.line.active > 0 })
	}
	return batch
}

// fills reports whether enough jobs are ready for a batch of n.
func (b *backlog) fills(n int) bool {
	if len(b.ready) >= n || b.lines == nil || b.size-len(b.unread) < n {
		return len(b.ready) >= n
	}
	for _, j := range b.ready {
		n -= len(j.line.waiting)
	}
	return n <= 0
}

// release lets the next job of an active job's key go ahead.
func (b *backlog) release(j *job) {
	l := j.line
	if l == nil {
		return
	}
	j.line = nil
	switch l.active--; {
	case l.active > 0:
	case len(l.waiting) > 0:
		b.offer(l.waiting[0])
	default:
		delete(b.lines, j.key)
	}
}

// all yields every job, in no particular order.
func (b *backlog) all() iter.Seq[*job] {
	lists := [][]*job{b.unread}
	if b.lines == nil {
		lists = append(lists, b.suspects, b.ready, b.sleeping)
	}
	for _, l := range b.lines {
		lists = append(lists, l.waiting)
	}
	return slices.Values(slices.Concat(lists...))
}

// remove takes out the jobs that match, and returns them in queue order.
func (b *backlog) remove(match func(*job) bool) (removed []*job) {
	take := func(j *job) bool {
		if !match(j) {
			return false
		}
		j.line, j.stage, removed = nil, settling, append(removed, j)
		return true
	}
	b.unread = slices.DeleteFunc(b.unread, take)
	if b.lines == nil {
		for _, list := range []*[]*job{&b.ready, &b.suspects, &b.sleeping} {
			*list = slices.DeleteFunc(*list, take)
		}
	} else {
		b.ready, b.suspects, b.sleeping = nil, nil, nil
	}
	for key, l := range b.lines {
		switch l.waiting = slices.DeleteFunc(l.waiting, take); {
		case l.active > 0:
		case len(l.waiting) > 0:
			b.offer(l.waiting[0])
		default:
			delete(b.lines, key)
		}
	}
	b.size -= len(removed)
	sortInOrder(removed)
	return removed
}

func insertInOrder(list []*job, j *job) []*job {
	if n := len(list); n == 0 || list[n-1].seq <= j.seq {
		return append(list, j)
	}
	return slices.Insert(list, sort.Search(len(list), func(i int) bool { return list[i].seq > j.seq }), j)
}

func sortInOrder(jobs []*job) {
	sort.SliceStable(jobs, func(a, b int) bool { return jobs[a].seq < jobs[b].seq })
}

// shift removes and returns the first job of a list.
func shift(list *[]*job) *job {
	j := (*list)[0]
	if (*list)[0] = nil; len(*list) == 1 {
		*list = (*list)[:0] // keeps the array while workers keep up
	} else {
		*list = (*list)[1:]
	}
	return j
}
