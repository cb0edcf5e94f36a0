package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	maxLanes   = 64
	sharedLane = "\n" // not the name of any exchange
)

// lanes are the publishing channels of a session. Each exchange has its own, up
// to a limit, so that deleting one fails no message bound for another.
type lanes struct {
	opening sync.Mutex // one is opened at a time

	mu      sync.RWMutex
	open    map[string]*lane
	permits map[permit]bool
}

// lane is a channel in confirm mode.
type lane struct {
	s  *session
	ch channel

	mu        sync.Mutex
	flights   map[string]*flight // by message id, or by headerPublish where that is taken
	abandoned []*flight          // those whose publisher has left
	last      uint64             // the latest confirm number given out
	orphaned  bool               // some message's confirm was lost with the channel
	closing   bool               // nothing more may be sent; only an inbox is ever closed
}

// flight is one message between being sent and being confirmed.
type flight struct {
	err error

	lane     *lane // nil unless in flight
	key      string
	confirm  *amqp.DeferredConfirmation
	direct   bool // sent to one queue by name
	plugin   bool // meant for a delayed-message exchange, which returns even what it keeps
	returned bool // guarded by lane.mu

	sent  time.Time // of a delayed message
	stale bool      // it relied on what the Conn remembers of the delay queues
}

func (s *session) lane(ctx context.Context, name string, shared bool) (*lane, error) {
	s.lanes.mu.RLock()
	if _, has := s.lanes.open[name]; shared || !has && len(s.lanes.open) >= maxLanes {
		name = sharedLane
	}
	l := s.lanes.open[name]
	s.lanes.mu.RUnlock()
	if l != nil && !l.ch.IsClosed() {
		return l, nil
	}
	return call(ctx, s, func() (*lane, error) { return s.openLane(name) }, nil)
}

func (s *session) openLane(name string) (*lane, error) {
	s.lanes.opening.Lock()
	defer s.lanes.opening.Unlock()
	s.lanes.mu.RLock()
	l := s.lanes.open[name]
	s.lanes.mu.RUnlock()
	if l != nil && !l.ch.IsClosed() {
		return l, nil
	}
	ch, err := s.openChannel()
	if err != nil {
		return nil, err
	}
	l = &lane{s: s, ch: ch, flights: map[string]*flight{}}
	// A return must be on record before the confirm that follows it is read. The
	// client hands it to each listener in turn, so the second holds it until then.
	returns, recorded := ch.NotifyReturn(make(chan amqp.Return)), ch.NotifyReturn(make(chan amqp.Return))
	if !s.spawn(func() { l.listen(returns, recorded) }) {
		return nil, amqp.ErrClosed
	}
	if err := ch.Confirm(false); err != nil {
		return nil, err
	}
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	if s.lanes.open == nil {
		s.lanes.open = map[string]*lane{}
	}
	s.lanes.open[name] = l
	return l, nil
}

func (l *lane) listen(returns, recorded <-chan amqp.Return) {
	for r := range returns {
		key, ok := r.Headers[headerPublish].(string)
		if !ok {
			key = r.MessageId
		}
		l.mu.Lock()
		if f := l.flights[key]; f != nil {
			f.returned = true
		}
		l.mu.Unlock()
		<-recorded
	}
	l.s.forgetPermits()
}

// forgetPermits is called when a lane closes: an exchange or a permission may be gone.
func (s *session) forgetPermits() {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	clear(s.lanes.permits)
}

func (l *lane) send(ctx context.Context, m *Message, f *flight) error {
	l.mu.Lock()
	for full := l.s.sock.full(); full != nil; full = l.s.sock.full() {
		l.mu.Unlock()
		if err := l.s.await(ctx, full); err != nil {
			return fmt.Errorf("waiting for the broker to read: %w", err)
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	if l.closing {
		return amqp.ErrClosed
	}
	for len(l.abandoned) > 0 && l.abandoned[0].answered() {
		delete(l.flights, l.abandoned[0].key)
		l.orphaned = l.orphaned || l.ch.IsClosed() // it may be why
		l.abandoned = l.abandoned[1:]
	}

	p, key := publishing(m), m.ID
	if _, carried := m.Headers[headerPublish]; carried || l.flights[key] != nil {
		key = "\n" + strconv.FormatUint(l.last, 10)
		p.Headers = amqp.Table{}
		maps.Copy(p.Headers, m.Headers)
		p.Headers[headerPublish] = key
	}
	confirm, err := l.ch.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, !m.AllowUnroutable, false, p)
	if err != nil {
		return err
	}
	f.lane, f.key, f.confirm = l, key, confirm
	f.direct = m.Exchange == "" && m.Headers["CC"] == nil && m.Headers["BCC"] == nil || m.Delay > 0
	ms, _ := field.Int(m.Headers["x-delay"])
	f.plugin = ms > 0 && m.Exchange != "" && m.Delay <= 0
	l.flights[key], l.last = f, confirm.DeliveryTag
	return nil
}

func (f *flight) answered() bool {
	select {
	case <-f.confirm.Done():
		return true
	default:
		return false
	}
}

// land waits for the outcome. It may be called again.
func (f *flight) land(ctx context.Context) error {
	l := f.lane
	if l == nil {
		return f.err
	}
	f.lane = nil
	if !f.answered() {
		select {
		case <-f.confirm.Done():
		case <-ctx.Done():
			l.mu.Lock()
			l.abandoned = append(l.abandoned, f)
			l.mu.Unlock()
			f.err = fmt.Errorf("%w: waiting for the confirm: %w", ErrOutcomeUnknown, ctx.Err())
			if reason := l.s.alarm.Load().reason; reason != "" {
				f.err = fmt.Errorf("%w; %w (%s)", f.err, ErrBlocked, reason)
			}
			return f.err
		}
	}
	acked := f.confirm.Acked()
	lost := !acked && l.ch.IsClosed()
	l.mu.Lock()
	delete(l.flights, f.key)
	returned, alone := f.returned, len(l.flights) == 0 && !l.orphaned
	l.orphaned = l.orphaned || lost
	l.mu.Unlock()

	switch {
	case returned && f.plugin:
		f.err = fmt.Errorf("%w; %w, as a delayed-message exchange says so of all that it keeps: set AllowUnroutable", ErrUnroutable, ErrOutcomeUnknown)
	case returned:
		f.err = ErrUnroutable
	case acked:
	case lost:
		f.err = l.lost(alone)
	case f.direct:
		f.err = ErrRefused
	default:
		f.err = fmt.Errorf("%w; %w, as other queues may have it", ErrRefused, ErrOutcomeUnknown)
	}
	return f.err
}

// lost explains a message that was in flight when the lane closed. If it was
// alone, a refusal can only have been of that message.
func (l *lane) lost(alone bool) error {
	l.s.forgetPermits()
	err := refusal(l.ch.reason())
	if alone && (errors.Is(err, ErrUnroutable) || errors.Is(err, ErrInvalid) || errors.Is(err, topology.ErrAccessRefused)) {
		return err
	}
	return fmt.Errorf("%w: %v", ErrOutcomeUnknown, err) //nolint:errorlint // the cause may be another message's
}
