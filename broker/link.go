package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/warren/warren/internal/wait"
)

// The purposes of a Conn's two links.
const forConsuming, forPublishing = "consume", "publish"

// link keeps one connection up, by replacing each session that ends.
type link struct {
	config         *Config
	purpose        string
	channelsScarce *atomic.Bool // the Conn's
	next           int          // index of the address to try first; used by one goroutine at a time

	mu       sync.Mutex
	current  *session      // nil while down
	changed  chan struct{} // closed and replaced when current is
	since    time.Time
	sessions int // how many it has had
	lastErr  string
	closed   bool
}

func (c *Conn) newLink(purpose string) *link {
	return &link{config: &c.config, purpose: purpose, channelsScarce: &c.channelsScarce, changed: make(chan struct{}), since: time.Now()}
}

// connect tries each address once.
func (l *link) connect(ctx context.Context) (*session, error) {
	var errs []error
	for range l.config.Addresses {
		address := l.config.Addresses[l.next]
		conn, err := l.config.dial(ctx, address, l.purpose)
		if err == nil {
			s := newSession(conn, l.config, l.channelsScarce)
			l.update(func() { l.current, l.since, l.sessions = s, time.Now(), l.sessions+1 })
			return s, nil
		}
		errs = append(errs, fmt.Errorf("connecting to %s: %w", address, err))
		l.next = (l.next + 1) % len(l.config.Addresses)
	}
	return nil, errors.Join(errs...)
}

// maintain owns s and its successors until ctx ends. If s is nil, it makes the
// first session too.
func (l *link) maintain(ctx context.Context, s *session) {
	defer l.update(func() { l.current, l.closed, l.since = nil, true, time.Now() })
	log := l.config.log().With("connection", l.purpose)
	pauses := wait.Backoff(25*time.Millisecond, time.Second)
	if s == nil {
		if s = l.keepDialling(ctx, pauses, log, "warren: cannot connect yet"); s == nil {
			return
		}
		log.Info("warren: connected", "address", s.address)
	}
	for {
		began := time.Now()
		err := s.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		l.update(func() { l.current, l.since, l.lastErr = nil, time.Now(), err.Error() })
		log.Warn("warren: connection lost", "address", s.address, "error", err)
		l.next = (l.next + 1) % len(l.config.Addresses) // the node that failed is tried last

		if time.Since(began) > 200*time.Millisecond { // what ends a session sooner may well end the next too
			pauses.Reset()
		}
		if !wait.Sleep(ctx, pauses.NextBackOff()) {
			return
		}
		if s = l.keepDialling(ctx, pauses, log, "warren: cannot reconnect yet"); s == nil {
			return
		}
		log.Info("warren: reconnected", "address", s.address)
	}
}

// keepDialling returns a session, or nil once ctx has ended. It does not give up
// on a refused login, since a socket lost in the handshake looks just the same.
// It logs the first failure, the first refused login, and one failure in every
// 30 seconds after that.
func (l *link) keepDialling(ctx context.Context, pauses backoff.BackOff, log *slog.Logger, complaint string) *session {
	var loggedAt time.Time
	var loggedRefusal bool
	for {
		s, err := l.connect(ctx)
		if err == nil || ctx.Err() != nil {
			return s
		}
		l.update(func() { l.lastErr = err.Error() })
		_, refused := errors.AsType[loginError](err)
		if time.Since(loggedAt) > 30*time.Second || refused && !loggedRefusal {
			loggedAt, loggedRefusal = time.Now(), loggedRefusal || refused
			log.Warn(complaint, "error", err)
		}
		if !wait.Sleep(ctx, pauses.NextBackOff()) {
			return nil
		}
	}
}

func (l *link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	close(l.changed)
	l.changed = make(chan struct{})
}

// session waits for a live session.
func (l *link) session(ctx context.Context) (*session, error) {
	for {
		l.mu.Lock()
		s, changed, closed, lastErr := l.current, l.changed, l.closed, l.lastErr
		l.mu.Unlock()
		switch {
		case closed:
			return nil, fmt.Errorf("the broker connection is %w", ErrClosed)
		case s != nil && s.alive():
			return s, ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if lastErr == "" {
				return nil, fmt.Errorf("%w while waiting for a connection", ctx.Err())
			}
			return nil, fmt.Errorf("%w while waiting for a connection (%s)", ctx.Err(), lastErr)
		}
	}
}

// do runs f on a live session. It runs f again, which must be safe, if the
// session was lost meanwhile. It also does so once after renewing a token that
// was refused, and once after cutting down on channels when one was refused.
func do[T any](ctx context.Context, l *link, f func(*session) (T, error)) (result T, err error) {
	var renewed, cutDown bool
	for {
		s, err := l.session(ctx)
		if err != nil {
			return result, err
		}
		if err = s.renewIfExpired(ctx); err != nil && s.alive() {
			return result, s.noteAlarm(err)
		}
		used := s.login.Load()
		switch result, err := f(s); {
		case err == nil:
			return result, nil
		case s.noteChannelLimit(err):
			if cutDown {
				return result, err
			}
			cutDown = true
			if !s.alive() { // the limit counts the other connection's spare channels too
				wait.Sleep(ctx, 2*idleSweep)
			}
		case !renewed && s.renewAfter(ctx, err, used):
			renewed = true
		case s.alive() || provoked(err):
			return result, err
		}
	}
}

func (l *link) status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := Status{Since: l.since, Reconnects: max(l.sessions-1, 0), LastError: l.lastErr}
	if s := l.current; s != nil && s.alive() {
		status.Connected, status.Address, status.Version, status.Blocked = true, s.address, s.version, s.alarm.Load().reason
	}
	return status
}
