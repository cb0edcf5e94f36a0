package warren

import "slices"

// backlog holds the jobs that have not begun, in queue order. With keys, only the
// first job of a key that is not in use is ready.
type backlog struct {
	ready []*job
	keys  map[string][]*job // for each key in use, the jobs behind; nil without keys

	size, bytes int
	settling    int // jobs that have run, and wait for a copy or a pause
	closed      bool
}

func (b *backlog) push(j *job) {
	if behind, inUse := b.keys[j.key]; inUse {
		b.keys[j.key] = append(behind, j)
		b.size, b.bytes = b.size+1, b.bytes+j.size
		return
	}
	if b.keys != nil {
		b.keys[j.key] = nil
	}
	b.pushReady(j)
}

// pushReady adds a job that already has its key.
func (b *backlog) pushReady(j *job) {
	b.ready = append(b.ready, j)
	b.size, b.bytes = b.size+1, b.bytes+j.size
}

// pop moves the first n ready jobs to out.
func (b *backlog) pop(out []*job, n int) []*job {
	for _, j := range b.ready[:n] {
		b.size, b.bytes = b.size-1, b.bytes-j.size
		if j.whole != nil {
			j.whole.begun = true
		}
	}
	out = append(out, b.ready[:n]...)
	clear(b.ready[:n])
	if n == len(b.ready) {
		b.ready = b.ready[:0] // keeps the array while workers keep up
	} else {
		b.ready = b.ready[n:]
	}
	return out
}

// release passes j's key to the next job that has it, and reports whether there was one.
func (b *backlog) release(j *job) bool {
	behind := b.keys[j.key]
	if len(behind) == 0 {
		delete(b.keys, j.key)
		return false
	}
	b.ready = append(b.ready, behind[0])
	behind[0], b.keys[j.key] = nil, behind[1:]
	return true
}

// each calls f for every job.
func (b *backlog) each(f func(*job)) {
	b.remove(func(j *job) bool { f(j); return false })
}

// remove takes out and returns the jobs that match.
func (b *backlog) remove(match func(*job) bool) (removed []*job) {
	take := func(j *job) bool {
		if !match(j) {
			return false
		}
		b.size, b.bytes, removed = b.size-1, b.bytes-j.size, append(removed, j)
		return true
	}
	b.ready = slices.DeleteFunc(b.ready, take)
	holders := len(removed)
	for key, behind := range b.keys {
		b.keys[key] = slices.DeleteFunc(behind, take)
	}
	for _, j := range removed[:holders] {
		b.release(j)
	}
	return removed
}

// again queues a delivery for another run, behind the others of its key.
func (rt *route) again(j *job) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !j.sub.ending {
		rt.backlog.push(j)
		rt.work.Signal()
	}
}

// resume queues a job that has kept its key, and reports whether the route still takes any.
func (rt *route) resume(j *job) bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !j.sub.ending {
		j.sub.checkAge(j)
		rt.backlog.pushReady(j)
		rt.work.Signal()
	}
	return !j.sub.ending
}

// dropKey frees the key that j had kept. Those of its subscription that wait for
// the key go back with j, even if they are owed their turn, or they would overtake it.
func (rt *route) dropKey(j *job) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for _, behind := range rt.backlog.remove(func(k *job) bool { return k.sub == j.sub && k.key == j.key }) {
		j.sub.setAside(behind)
	}
	if rt.backlog.release(j) {
		rt.work.Signal()
	}
}
