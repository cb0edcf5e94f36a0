package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/internal/wait"
)

// link keeps one connection up, by replacing each session that ends.
type link struct {
	config  *Config
	purpose string
	next    int // index of the address to try first; used by one goroutine at a time

	mu         sync.Mutex
	current    *session      // nil while down
	changed    chan struct{} // closed and replaced when current is
	since      time.Time
	reconnects int
	lastErr    error
	closed     bool
}

func newLink(config *Config, purpose string) *link {
	return &link{config: config, purpose: purpose, changed: make(chan struct{})}
}

// connect tries each address once.
func (l *link) connect(ctx context.Context) (*session, error) {
	var errs []error
	for range l.config.Addresses {
		address := l.config.Addresses[l.next]
		conn, sock, err := l.config.dial(ctx, address, l.purpose)
		if err == nil {
			s := newSession(conn, sock, address, l.config)
			l.update(func() {
				if !l.since.IsZero() {
					l.reconnects++
				}
				l.current, l.since = s, time.Now()
			})
			return s, nil
		}
		errs = append(errs, fmt.Errorf("connecting to %s: %w", address, err))
		l.next = (l.next + 1) % len(l.config.Addresses)
	}
	return nil, errors.Join(errs...)
}

// maintain owns s and its successors until ctx ends. It never gives up: a
// socket lost in the handshake looks just like a wrong password.
func (l *link) maintain(ctx context.Context, s *session) {
	defer l.update(func() { l.current, l.closed, l.since = nil, true, time.Now() })
	log := l.config.log().With("connection", l.purpose)
	pauses := wait.Backoff(25*time.Millisecond, time.Second)
	for {
		began := time.Now()
		err := s.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		l.update(func() { l.current, l.since, l.lastErr = nil, time.Now(), err })
		log.Warn("warren: connection lost", "address", s.address, "error", err)
		l.next = (l.next + 1) % len(l.config.Addresses) // the node that failed is tried last

		if time.Since(began) > 200*time.Millisecond { // or else what ended it may well end the next
			pauses.Reset()
		}
		var logged time.Time
		for s = nil; s == nil; {
			if !wait.Sleep(ctx, pauses.NextBackOff()) {
				return
			}
			if s, err = l.connect(ctx); err != nil && ctx.Err() == nil {
				l.update(func() { l.lastErr = err })
				if time.Since(logged) > 30*time.Second {
					logged = time.Now()
					log.Warn("warren: cannot reconnect yet", "error", err)
				}
			}
		}
		log.Info("warren: reconnected", "address", s.address)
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
			return nil, fmt.Errorf("%w while waiting for a connection (%v)", ctx.Err(), lastErr) //nolint:errorlint // context only
		}
	}
}

// do runs f, which must be safe to repeat, until it ends for another reason
// than the loss of its session.
func do[T any](ctx context.Context, l *link, f func(*session) (T, error)) (T, error) {
	for {
		s, err := l.session(ctx)
		if err != nil {
			var none T
			return none, err
		}
		if result, err := f(s); err == nil || s.alive() || provoked(err) {
			return result, err
		}
	}
}

func (l *link) status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := Status{Since: l.since, Reconnects: l.reconnects}
	if l.lastErr != nil {
		status.LastError = l.lastErr.Error()
	}
	if s := l.current; s != nil && s.alive() {
		status.Connected, status.Address, status.Blocked = true, s.address, s.alarm.Load().reason
		status.Version, _ = s.conn.Properties["version"].(string)
	}
	return status
}
