package consume

import (
	"context"
	"slices"
	"time"
)

// WatchDeadline calls handle. If middleware has given ctx a deadline, a handler
// that runs long past it counts as hung, like one whose context the route cancelled.
func WatchDeadline(ctx context.Context, handle func() error) error {
	if deadline, ok := ctx.Deadline(); ok {
		if c, ok := ctx.Value(callKey{}).(*call); ok {
			defer c.job.deadline.Store(c.job.deadline.Swap(deadline.UnixNano()))
		}
	}
	return handle()
}

// ignoresCancellation reports whether w's handler is still running though its
// context ended before the given time. The caller holds the lock.
func (w *worker) ignoresCancellation(before time.Time) bool {
	return slices.ContainsFunc(w.jobs, func(j *job) bool {
		deadline := j.deadline.Load()
		return deadline != 0 && deadline < before.UnixNano() || !w.interrupted.IsZero() && w.interrupted.Before(before)
	})
}
