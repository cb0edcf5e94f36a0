package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"
)

const (
	// A pool makes up to maxQuickCalls calls at once; see session.callsAtOnce. A call
	// that has taken slowCall stops counting, so that a queue which does not answer
	// cannot stop the other calls. With those, the pool makes at most maxCalls.
	maxQuickCalls = 8
	slowCall      = time.Second
	maxCalls      = 16

	// Only a service with many routes has manyCalls waiting at once, as it starts.
	manyCalls = 20
)

// callPool lends channels for synchronous calls. A call needs a channel to
// itself: calls that share one get each other's replies, and a refusal closes it.
type callPool struct {
	s          *session
	open       func() (channel, error)
	quick, all *semaphore.Weighted
	wanted     atomic.Int64 // the calls that are waiting or under way

	mu   sync.Mutex
	idle []idleChannel // the most recently used is last
}

type idleChannel struct {
	channel
	since time.Time
}

func newCallPool(s *session, open func() (channel, error)) *callPool {
	return &callPool{s: s, open: open, quick: semaphore.NewWeighted(maxQuickCalls), all: semaphore.NewWeighted(maxCalls)}
}

// callsAtOnce keeps the channels for calls in proportion to those for consumers,
// so that a small service fits a small limit on channels, and a large one is quick.
func (s *session) callsAtOnce() int64 {
	switch consumers := s.consumers.Load(); {
	case s.channelsScarce.Load() || s.purpose != forConsuming:
		return 1
	case s.calls.wanted.Load() >= manyCalls:
		return maxQuickCalls
	case consumers == 0: // the service is starting, and has few other channels yet
		return 2
	case consumers < 8:
		return 1
	case consumers < 32:
		return 4
	}
	return maxQuickCalls
}

// withChannel lends f a channel of s for declarations and the like.
func withChannel[T any](ctx context.Context, s *session, f func(*amqp.Channel) (T, error)) (T, error) {
	return borrow(ctx, s.calls, func(ch channel) (T, error) { return f(ch.Channel) })
}

// borrow lends f a channel that nothing else uses meanwhile.
func borrow[T any](ctx context.Context, p *callPool, f func(channel) (T, error)) (T, error) {
	return call(ctx, p.s, func() (none T, err error) {
		p.wanted.Add(1)
		defer p.wanted.Add(-1)
		weight := maxQuickCalls / p.s.callsAtOnce()
		if err := p.quick.Acquire(ctx, weight); err != nil {
			return none, err
		}
		stopCounting := sync.OnceFunc(func() { p.quick.Release(weight) })
		defer stopCounting()
		if err := p.all.Acquire(ctx, 1); err != nil {
			return none, err
		}
		defer p.all.Release(1)
		defer time.AfterFunc(slowCall, stopCounting).Stop()

		ch, err := p.take()
		if err != nil {
			return none, err
		}
		defer p.put(ch)
		return f(ch)
	}, nil)
}

func (p *callPool) take() (channel, error) {
	p.mu.Lock()
	for len(p.idle) > 0 {
		ch := p.idle[len(p.idle)-1].channel
		if p.idle = p.idle[:len(p.idle)-1]; !ch.IsClosed() {
			p.mu.Unlock()
			return ch, nil
		}
	}
	p.mu.Unlock()
	return p.open()
}

func (p *callPool) put(ch channel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !ch.IsClosed() {
		p.idle = append(p.idle, idleChannel{ch, time.Now()})
	}
}

// closeIdle closes the channels that have been idle for d, but leaves keep open.
func (p *callPool) closeIdle(d time.Duration, keep int) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle)-keep && time.Since(p.idle[n].since) >= d {
		n++
	}
	unwanted := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.mu.Unlock()
	for _, ch := range unwanted {
		_ = ch.Close() // it fails only if the channel has closed already
	}
}
