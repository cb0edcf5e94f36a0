// Package memory is a [broker.Broker] in process, for tests and for running a
// service with nothing installed. It keeps nothing once the process ends.
//
// It routes, orders, expires, limits and dead-letters messages as RabbitMQ 4.2
// does, and refuses what it does not model with [errors.ErrUnsupported]. It
// works inside [testing/synctest], where a delay of any length passes at once.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// Broker is one virtual host and the connection to it. Its methods are safe to
// call at once from several goroutines.
type Broker struct {
	config    broker.Config
	publisher broker.Publisher // publish, wrapped in middleware
	pumps     sync.WaitGroup   // one for each consumer

	mu        sync.Mutex // guards all below, and every queue and channel
	status    broker.Status
	exchanges map[string]*exchange
	queues    map[string]*queue
	delays    delays
	sequence  uint64     // orders messages
	touched   []*queue   // those that may have something to deliver, expire or drop
	couriers  []*courier // those with something to hand over
}

var _ broker.Broker = (*Broker)(nil)

// New returns a broker that holds only the exchanges RabbitMQ starts with. Of a
// [broker.Config] it uses MaxBodySize, and Username to check a message's UserID.
func New(opts ...broker.Option) *Broker {
	b := &Broker{
		status:    broker.Status{Connected: true, Since: time.Now(), InProcess: true},
		exchanges: map[string]*exchange{},
		queues:    map[string]*queue{},
	}
	b.config, b.publisher = broker.Apply(broker.PublisherFunc(b.publish), opts...)
	for name, kind := range map[string]topology.ExchangeType{
		"": topology.Direct, "amq.direct": topology.Direct, "amq.fanout": topology.Fanout,
		"amq.topic": topology.Topic, "amq.headers": topology.Headers, "amq.match": topology.Headers,
	} {
		b.exchanges[name] = newExchange(topology.ExchangeSpec{Name: name, Type: kind, Durable: true})
	}
	return b
}

// Close ends every consumer, waits for the broker's goroutines and drops its
// messages. Closing twice is harmless.
func (b *Broker) Close() error {
	_ = b.do(context.Background(), func() error { // it fails only if closed
		b.status.Connected, b.status.Since = false, time.Now()
		for _, q := range b.queues {
			q.stop(broker.ErrClosed)
		}
		b.delays.alarm.stop()
		b.exchanges, b.queues, b.couriers, b.delays = nil, nil, nil, delays{}
		return nil
	})
	b.pumps.Wait()
	return nil
}

// Status implements [broker.Broker]. It is connected until it is closed.
func (b *Broker) Status() broker.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

// do runs f under the lock, and then all that follows from it. So between two
// calls nothing is due that has not happened.
func (b *Broker) do(ctx context.Context, f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.status.Connected {
		return broker.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := f()
	for b.dispatchCouriers(); len(b.touched) > 0; b.dispatchCouriers() {
		touched := b.touched
		b.touched = nil
		for _, q := range touched {
			q.touched = false
			q.advance()
		}
	}
	return err
}

func (b *Broker) next() uint64 {
	b.sequence++
	return b.sequence
}

// alarm is a timer whose function runs as a step of the broker. The function
// checks what is due, as it may run once more after the alarm was moved.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

// set has f run no later than at. An alarm is always set with the same f.
func (a *alarm) set(b *Broker, at time.Time, f func()) {
	if !a.at.IsZero() && !a.at.After(at) {
		return
	}
	a.stop()
	a.at = at
	a.timer = time.AfterFunc(time.Until(at), func() {
		_ = b.do(context.Background(), func() error { // once closed, nothing is due
			a.stop()
			f()
			return nil
		})
	})
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
}
