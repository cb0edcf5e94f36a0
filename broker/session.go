package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	maxCalls     = 16          // synchronous calls at once on a connection, each with its own channel
	callTimeout  = time.Minute // a connection that leaves one unanswered this long is replaced
	closeTimeout = 2 * time.Second
)

// session is one connection, from its handshake to its end. Channels, and so
// delivery tags and confirms, belong to one session and never to the next.
type session struct {
	conn    *amqp.Connection
	sock    *socket
	address string
	config  *Config
	closes  chan *amqp.Error
	blocks  chan amqp.Blocking
	alarm   atomic.Pointer[alarm]
	spare   chan *amqp.Channel // one slot for each call; nil until first used
	lanes   lanes

	mu    sync.Mutex
	ended bool
	tasks sync.WaitGroup
}

// alarm is whether the broker blocks publishers, and why.
type alarm struct {
	reason  string
	changed chan struct{}
}

func newSession(conn *amqp.Connection, sock *socket, address string, config *Config) *session {
	s := &session{
		conn: conn, sock: sock, address: address, config: config,
		closes: conn.NotifyClose(make(chan *amqp.Error, 1)),
		blocks: conn.NotifyBlocked(make(chan amqp.Blocking, 8)),
		spare:  make(chan *amqp.Channel, maxCalls),
	}
	s.alarm.Store(&alarm{changed: make(chan struct{})})
	for range maxCalls {
		s.spare <- nil
	}
	return s
}

func (s *session) alive() bool {
	select {
	case <-s.sock.failed:
		return false
	default:
		return !s.conn.IsClosed()
	}
}

// serve returns, with the reason, once the connection and its goroutines have
// ended. It closes the connection when ctx ends.
func (s *session) serve(ctx context.Context) error {
	defer func() {
		s.mu.Lock()
		s.ended = true
		s.mu.Unlock()
		s.sock.shut()
		s.tasks.Wait()
	}()
	for blocks := s.blocks; ; {
		select {
		case b, open := <-blocks:
			if !open {
				blocks = nil
				continue
			}
			s.setAlarm(b)
		case err := <-s.closes:
			if err == nil {
				return cmp.Or(s.sock.cause(), ErrClosed)
			}
			return err
		case <-ctx.Done():
			if s.alarm.Load().reason == "" { // a blocked connection would not answer
				timer := time.AfterFunc(closeTimeout, func() { s.sock.fail(ErrClosed) })
				defer timer.Stop()
				_ = s.conn.Close()
			}
			return ErrClosed
		}
	}
}

func (s *session) setAlarm(b amqp.Blocking) {
	next := &alarm{changed: make(chan struct{})}
	if b.Active {
		next.reason = cmp.Or(b.Reason, "alarm")
		s.config.log().Warn("warren: the broker is blocking publishers", "reason", next.reason)
	} else {
		s.config.log().Info("warren: the broker accepts messages again")
	}
	close(s.alarm.Swap(next).changed)
}

// spawn runs f on a goroutine that the session waits for, unless it has ended.
func (s *session) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.tasks.Go(f)
	}
	return !s.ended
}

// watch ends the connection unless the function it returns is called in time.
func (s *session) watch() (answered func() bool) {
	return time.AfterFunc(callTimeout, func() {
		if s.alarm.Load().reason == "" {
			s.sock.fail(fmt.Errorf("the broker left a call unanswered for %v", callTimeout))
		}
	}).Stop
}

// call runs f, which waits on the broker and takes no context, until ctx ends.
// If the caller has left by the time f succeeds, undo gets the result.
func call[T any](ctx context.Context, s *session, f func() (T, error), undo func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	done := make(chan result)
	started := s.spawn(func() {
		defer s.watch()()
		value, err := f()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && undo != nil {
				undo(value)
			}
		}
	})
	if !started {
		return r.value, amqp.ErrClosed
	}
	select {
	case r = <-done:
		return r.value, r.err
	case <-ctx.Done():
		return r.value, ctx.Err() // not its cause, which could pass for the broker's answer
	}
}

// withChannel lends f a channel that nothing else uses meanwhile: calls that
// share one get each other's replies, and a refusal closes it.
func withChannel[T any](ctx context.Context, s *session, f func(*amqp.Channel) (T, error)) (T, error) {
	return call(ctx, s, func() (none T, err error) {
		var ch *amqp.Channel
		select {
		case ch = <-s.spare:
		case <-ctx.Done():
			return none, ctx.Err()
		}
		defer func() { s.spare <- ch }()
		if ch == nil || ch.IsClosed() {
			if ch, err = s.conn.Channel(); err != nil {
				return none, err
			}
		}
		return f(ch)
	}, nil)
}

// provoked reports whether the broker closed the connection because of the
// very call that got err, so that repeating it would do the same.
func provoked(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Server && (e.Code == amqp.CommandInvalid || e.Code == amqp.NotImplemented ||
		e.Code == amqp.NotAllowed || e.Code == amqp.InternalError)
}

// channel is an AMQP channel that remembers why it closed.
type channel struct {
	*amqp.Channel
	// reason waits for the channel to close.
	reason func() error
}

func (s *session) openChannel() (channel, error) {
	ch, err := s.conn.Channel()
	if err != nil {
		return channel{}, err
	}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	return channel{ch, sync.OnceValue(func() error {
		if err := <-closes; err != nil {
			return classify(err)
		}
		return fmt.Errorf("the channel was %w", ErrClosed)
	})}, nil
}
