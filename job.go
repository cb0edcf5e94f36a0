package warren

import (
	"context"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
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

// settle tells the broker, once. Parts are only ever acknowledged.
func (j *job) settle(how broker.Settlement) {
	if !j.settled.Swap(true) && (j.whole == nil || j.whole.unsettled.Add(-1) == 0) {
		j.sub.consumer.Settle(j.Tag, how)
	}
}

// returnable reports whether j can still be handed back to the broker by itself.
func (j *job) returnable() bool { return j.whole == nil && !j.early.Load() }

// held reports whether the broker would deliver j again after a crash.
func (j *job) held() bool { return j.whole != nil || !j.early.Load() }

func protect(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{v, debug.Stack()}
		}
	}()
	return f()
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
