package consume

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// read unpacks a delivery and finds the keys. That is a worker's task, so a
// user's function that blocks cannot hold up the connection.
func (w *worker) read() {
	config, j := &w.route.config, w.jobs[0]
	if config.Unpack != nil && j.flaw == nil {
		j.flaw = errGoexit
		j.flaw = config.protect(func() (err error) {
			w.parts, err = unpack(j, config.Unpack)
			return err
		})
	}
	if !config.ordered() {
		return
	}
	jobs := w.parts
	if len(jobs) == 0 {
		jobs = w.jobs
	}
	for _, j := range jobs {
		if err := config.protect(func() error { j.key = config.Key(j.message); return nil }); err != nil {
			config.Log.Error("warren: the key function failed; the message has the empty key", about(j.message, err)...)
		}
	}
}

// unpack returns a job for each message that is packed in j.
func unpack(j *job, split func(*broker.Message) ([]*broker.Message, error)) ([]*job, error) {
	whole := j.message
	parts, err := split(whole)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(parts, nil):
		return nil, errors.New("the Unpack function returned a nil part")
	case len(parts) > partsPerDelivery:
		return nil, fmt.Errorf("the Unpack function returned over %d parts", partsPerDelivery)
	}
	jobs := make([]*job, len(parts))
	for i, part := range parts {
		m := *part
		m.Headers, m.Body = field.Clone(m.Headers).(map[string]any), slices.Clip(m.Body) // parts may share them
		m.Queue, m.Attempt, m.Redelivered = whole.Queue, whole.Attempt, whole.Redelivered
		if m.ID != "" && m.ID == whole.ID && len(parts) > 1 { // or all but the first would pass for duplicates
			m.ID = uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s#%d", whole.ID, i)).String()
		}
		jobs[i] = &job{message: &m, seq: j.seq + int64(i), since: j.since, note: j.note}
	}
	return jobs, nil
}

// file puts a delivery that has been read in the backlog, or its parts if it has
// any. The caller holds the lock.
func (r *Route) file(j *job, parts []*job) {
	if j.lost() || r.status.State == Stopped {
		r.forget(j)
		return
	}
	if len(parts) == 0 {
		r.enqueue(j)
		return
	}
	r.forget(j)
	j.receipt.jobs = len(parts)
	for _, part := range parts {
		part.receipt = j.receipt
		r.remember(part)
		r.setPart(part, len(parts) > 1)
		r.enqueue(part)
	}
}

// enqueue adds a job that has been read to the backlog. The caller holds the lock.
func (r *Route) enqueue(j *job) {
	r.backlog.add(j)
	if r.needsCopy(j) {
		r.requestReview()
	} else if !j.due.IsZero() {
		r.wakeAt(j.due, time.Now())
	}
}
