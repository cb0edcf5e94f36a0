package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/topology"
)

// maxUnconfirmed is how far one Publish call runs ahead of its confirms.
const maxUnconfirmed = 2048

// Publish sends msgs in order, without waiting between them, and returns nil
// once the broker has confirmed and routed them all. Otherwise it returns a
// [*PublishError]; one message's failure does not stop the others. During an
// outage or alarm it waits until ctx ends. It leaves msgs unchanged, and does
// not use them after it returns.
func (c *Conn) Publish(ctx context.Context, msgs ...*Message) error {
	return c.publisher.Publish(ctx, msgs...)
}

// batch is the state of one Publish call.
type batch struct {
	*Conn
	mixed   bool             // its messages go to several exchanges, so they share a lane to stay in order
	refused map[permit]error // spares the broker the same question for each message
}

func (c *Conn) publish(ctx context.Context, msgs ...*Message) error {
	b := batch{Conn: c}
	for _, m := range msgs {
		b.mixed = b.mixed || m == nil || m.Exchange != msgs[0].Exchange || m.Delay != msgs[0].Delay
	}
	flights := make([]flight, len(msgs))
	for i, m := range msgs {
		if i >= maxUnconfirmed {
			_ = flights[i-maxUnconfirmed].land(ctx) // read again below
		}
		flights[i].err = b.send(ctx, m, &flights[i])
	}
	var failures []Failure
	for i, m := range msgs {
		err := flights[i].land(ctx)
		if m != nil && m.Delay > 0 && errors.Is(err, ErrUnroutable) && flights[i].stale {
			// A delay queue was deleted since it was last seen.
			c.delays.forget(flights[i].sent)
			var again flight
			again.err = b.send(ctx, m, &again)
			err = again.land(ctx)
		}
		if err != nil {
			failures = append(failures, Failure{i, m, err})
		}
	}
	if failures != nil {
		return &PublishError{Failures: failures}
	}
	return nil
}

// send puts one message on the wire. If it fails, the broker does not have it.
func (b *batch) send(ctx context.Context, original *Message, f *flight) error {
	if original != nil && original.Delay > 0 {
		f.sent = time.Now()
	}
	_, err := do(ctx, b.publishing, func(s *session) (none struct{}, err error) {
		m, err := prepare[amqp.Table, amqp.Decimal](original, b.config.MaxBodySize, s.conn.Config.FrameSize)
		if err != nil {
			return none, err
		}
		if m.Delay > 0 {
			if err := b.delay(ctx, &m, f.sent); err != nil {
				if original.AllowUnroutable && errors.Is(err, ErrUnroutable) {
					err = nil
				}
				return none, err
			}
			f.stale = true
		}
		return none, b.sendOn(ctx, s, &m, f)
	})
	return err
}

func (b *batch) sendOn(ctx context.Context, s *session, m *Message, f *flight) error {
	for {
		if alarm := s.alarm.Load(); alarm.reason != "" {
			if err := s.await(ctx, alarm.changed); err != nil {
				return fmt.Errorf("%w (%s): %w", ErrBlocked, alarm.reason, err)
			}
			continue
		}
		err := b.permitted(ctx, s, m)
		if errors.Is(err, ErrBlocked) {
			continue
		} else if err != nil {
			return err
		}
		l, err := s.channelFor(ctx, m, b.mixed)
		if err != nil {
			return err
		}
		// A lane that closed before taking the message is replaced.
		if err := l.send(ctx, m, f); !errors.Is(err, amqp.ErrClosed) || !s.alive() {
			return err
		}
	}
}

func (b *batch) permitted(ctx context.Context, s *session, m *Message) error {
	p := permit{m.Exchange, m.UserID}
	if err := b.refused[p]; err != nil {
		return err
	}
	err := s.permit(ctx, p, m.RoutingKey)
	if errors.Is(err, ErrUnroutable) && !topology.IsDelayName(m.Exchange) {
		if b.refused == nil {
			b.refused = map[permit]error{}
		}
		b.refused[p] = err
	}
	return err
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
