package warren

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// job is one message on its way through a route. It is also the context that the
// chain gets, which saves an allocation.
type job struct {
	context.Context // the worker's, once it runs
	*broker.Delivery
	sub *subscription

	key     string
	size    int
	arrived time.Time
	whole   *parcel // the delivery that this is a part of, if any
	last    bool    // of its whole's parts
	flaw    error   // why the handler cannot have it
	seat    *seat   // in a batch

	settled atomic.Bool
	early   atomic.Bool // the handler called Ack
	acked   atomic.Bool // and the broker has received that
}

// parcel is a delivery that was unpacked.
type parcel struct {
	unsettled atomic.Int64
	begun     bool // guarded by route.mu
}

func (j *job) Value(key any) any {
	switch key.(type) {
	case jobKey:
		return j
	case messageKey:
		return &j.Message
	}
	return j.Context.Value(key)
}

// label notes what the backlog needs to know of j.
func (j *job) label() {
	rt := j.sub.route
	j.size, j.arrived = len(j.Body), time.Now()
	if rt.key != nil && rt.batch == nil {
		if err := protect(func() error { j.key = rt.key(&j.Message); return nil }); err != nil {
			rt.log.Error("warren: the key function failed; the message has the empty key", about(&j.Message, err)...)
		}
	}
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

// settle tells the broker, once. Parts are only ever acknowledged.
func (j *job) settle(how broker.Settlement) {
	if !j.settled.Swap(true) && (j.whole == nil || j.whole.unsettled.Add(-1) == 0) {
		j.sub.consumer.Settle(j.Tag, how)
	}
}

// returnable reports whether j can still be handed back to the broker by itself.
func (j *job) returnable() bool { return j.whole == nil && !j.early.Load() }

func protect(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{v, debug.Stack()}
		}
	}()
	return f()
}

// snapshot keeps a message as it arrived while a handler is free to change it.
// It reuses its memory, so a message that succeeds costs no allocation.
type snapshot struct {
	message Message
	headers []header
	body    []byte
}

type header struct {
	name  string
	value any
}

var snapshots = sync.Pool{New: func() any { return new(snapshot) }}

func takeSnapshot(m *Message) *snapshot {
	s := snapshots.Get().(*snapshot)
	s.message, s.body = *m, append(s.body[:0], m.Body...)
	for name, value := range m.Headers {
		s.headers = append(s.headers, header{name, field.Clone(value)})
	}
	return s
}

func (s *snapshot) restore() *Message {
	m := s.message
	m.Body, m.Headers = slices.Clone(s.body), make(map[string]any, len(s.headers))
	for _, h := range s.headers {
		m.Headers[h.name] = h.value
	}
	return &m
}

func (s *snapshot) release() {
	clear(s.headers)
	s.message, s.headers = Message{}, s.headers[:0]
	snapshots.Put(s)
}

// rerun returns a fresh job for the same delivery. The handler may still hold the old one.
func (j *job) rerun(original *Message) *job {
	d := &broker.Delivery{Message: *original, Tag: j.Tag, Returns: j.Returns}
	d.Redelivered = true
	next := &job{sub: j.sub, Delivery: d, key: j.key, size: j.size, arrived: j.arrived, whole: j.whole, flaw: j.flaw}
	next.settled.Store(j.settled.Load())
	next.early.Store(j.early.Load())
	return next
}
