package warren

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// parcel is a delivery that was unpacked.
type parcel struct {
	unsettled atomic.Int64
	begun     bool // guarded by route.mu
}

// split returns a job for each part of j, or nil if it has none.
func (j *job) split() []*job {
	if why, cut := j.Headers[broker.HeaderUnreadable]; cut {
		j.flaw = fmt.Errorf("%.400v", why)
	}
	if j.flaw != nil || j.sub.route.unpack == nil {
		return nil
	}
	var parts []*Message
	j.flaw = protect(func() (err error) {
		if parts, err = j.sub.route.unpack(&j.Message); err == nil && slices.Contains(parts, nil) {
			err = errors.New("the Unpack function returned a nil part")
		}
		return err
	})
	if j.flaw != nil || len(parts) == 0 {
		return nil
	}
	whole := &parcel{}
	whole.unsettled.Store(int64(len(parts)))
	jobs := make([]*job, len(parts))
	for i, m := range parts {
		d := &broker.Delivery{Message: *m, Tag: j.Tag, Returns: j.Returns}
		d.Headers, d.Body = field.Clone(m.Headers).(map[string]any), slices.Clip(m.Body) // parts may share them
		d.Queue, d.Attempt, d.Redelivered = j.Queue, j.Attempt, j.Redelivered
		if d.ID != "" && d.ID == j.ID && len(parts) > 1 { // or all but the first would pass for duplicates
			d.ID = uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s#%d", j.ID, i)).String()
		}
		jobs[i] = &job{sub: j.sub, Delivery: d, whole: whole, last: i == len(parts)-1}
	}
	return jobs
}

// failFlawed puts the failure to read or unpack a delivery where the handler's
// would be, so that middleware sees it.
func failFlawed(next Handler) Handler {
	return HandlerFunc(func(ctx context.Context, m *Message) error {
		if j, ok := ctx.Value(jobKey{}).(*job); ok && j.flaw != nil {
			return Permanent(j.flaw)
		}
		return next.Handle(ctx, m)
	})
}
