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
	callTimeout  = time.Minute // a connection that leaves a call unanswered this long is replaced
	closeTimeout = 2 * time.Second
)

// session is one connection, from its handshake to its end. Channels, and so
// delivery tags and confirms, belong to one session and never to the next.
type session struct {
	conn             *amqp.Connection
	sock             *socket
	address, version string
	purpose          string
	config           *Config
	closes           chan *amqp.Error
	blocks           chan amqp.Blocking
	alarm            atomic.Pointer[alarm]

	calls          *callPool // for declarations
	checks         *checker
	publishers     *publishPool
	channelsScarce *atomic.Bool // the Conn's
	consumers      atomic.Int64

	login        atomic.Pointer[login]
	renewing     sync.Mutex // held while the login is being replaced
	renewalTried time.Time  // after a refusal; guarded by renewing

	mu    sync.Mutex      // orders spawn and the end of life
	life  context.Context // ends with the session
	end   context.CancelFunc
	tasks sync.WaitGroup
}

// alarm is whether the broker blocks publishers, and why.
type alarm struct {
	reason  string
	changed chan struct{}
}

func newSession(d *dialled, config *Config, channelsScarce *atomic.Bool) *session {
	s := &session{
		conn: d.conn, sock: d.sock, address: d.address, purpose: d.purpose, config: config, channelsScarce: channelsScarce,
		closes: d.conn.NotifyClose(make(chan *amqp.Error, 1)),
		blocks: d.conn.NotifyBlocked(make(chan amqp.Blocking, 8)),
	}
	s.version, _ = d.conn.Properties["version"].(string)
	s.life, s.end = context.WithCancel(context.Background())
	s.calls, s.checks, s.publishers = newCallPool(s, s.openChannel), &checker{callPool: newCallPool(s, s.openTxChannel)}, newPublishPool(s)
	s.alarm.Store(&alarm{changed: make(chan struct{})})
	s.login.Store(d.login)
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
		s.end()
		s.mu.Unlock()
		s.sock.shut()
		s.tasks.Wait()
	}()
	s.spawn(s.sweepIdleChannels)
	s.spawn(s.keepTokenValid)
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
			if limit := explainChannelRefusal(err); s.noteChannelLimit(limit) {
				return limit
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

func (s *session) awaitNoAlarm(ctx context.Context) error {
	for alarm := s.alarm.Load(); alarm.reason != ""; alarm = s.alarm.Load() {
		if err := s.await(ctx, alarm.changed); err != nil {
			return err
		}
	}
	return nil
}

// noteAlarm adds the alarm, if there is one, to the error of a wait that was cut short.
func (s *session) noteAlarm(err error) error {
	if reason := s.alarm.Load().reason; reason != "" {
		return fmt.Errorf("%w; %w (%s)", err, ErrBlocked, reason)
	}
	return err
}

// spawn runs f on a goroutine that the session waits for, unless it has ended.
func (s *session) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.tasks.Go(f)
	return true
}

// await waits for event, unless ctx or the session ends first.
func (s *session) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-s.sock.failed:
		return amqp.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watch starts a call's clock. It ends the connection unless answered is called within callTimeout.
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

// provoked reports whether the broker closed the connection because of the
// very call that got err, so that repeating it would do the same.
func provoked(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Server && (e.Code == amqp.CommandInvalid || e.Code == amqp.NotImplemented ||
		e.Code == amqp.NotAllowed || e.Code == amqp.InternalError)
}
