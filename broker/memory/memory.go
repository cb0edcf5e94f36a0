// Package memory is a [broker.Broker] in process, for tests and for running a
// service with nothing installed. It keeps nothing once the process ends.
//
// It routes, orders, expires, limits and dead-letters messages as RabbitMQ 4.2
// does, and refuses what it does not model with [errors.ErrUnsupported]. It
// works inside [testing/synctest], where a delay of any length passes at once.
//
// To test several instances of a service, give each its own [Broker.Connect].
// [Broker.Disconnect] causes an outage. To the broker, closing a connection
// under a running router is a crash of that instance.
package memory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
)

var errConnectionLost = errors.New("the connection was lost")

// Broker is a connection to a virtual host in memory. Its methods are safe to
// call at once from several goroutines.
type Broker struct {
	*vhost
	config    broker.Config
	publisher broker.Publisher // publish, wrapped in middleware
	pumps     sync.WaitGroup   // one for each consumer

	// Guarded by the virtual host's lock.
	state      connectionState
	since      time.Time // when it last came up or went down
	reconnects int
	channels   []*channel    // the open ones, oldest first
	outageEnds time.Time     // while disconnected
	outageOver chan struct{} // closed when it is connected again, or closed
	reconnect  alarm
}

type connectionState int

const (
	connected connectionState = iota
	disconnected
	closed
)

var _ broker.Broker = (*Broker)(nil)

// New returns a broker that holds only the exchanges RabbitMQ starts with. Of a
// [broker.Config] it uses MaxBodySize, and Username to check a message's UserID.
func New(opts ...broker.Option) *Broker { return NewVersion(RabbitMQ42, opts...) }

// NewVersion is [New] for a broker that behaves as the given version does.
func NewVersion(v Version, opts ...broker.Option) *Broker { return newVHost(v).connect(opts) }

// Connect returns another connection to the same queues and exchanges, as a
// second instance of a service has. It does not inherit b's options. If every
// connection has been closed, so is the new one.
func (b *Broker) Connect(opts ...broker.Option) *Broker { return b.connect(opts) }

func (v *vhost) connect(opts []broker.Option) *Broker {
	b := &Broker{vhost: v, state: closed, since: time.Now()}
	b.config, b.publisher = brokerkit.Apply(broker.PublisherFunc(b.publish), opts...)
	v.step(func() {
		b.state = connected
		v.connections++
	})
	return b
}

// Disconnect loses the connection, and restores it once the outage has passed.
// Its consumers end, their deliveries go back, and its exclusive queues are
// deleted. Calls wait during the outage, as those of a [broker.Conn] do.
func (b *Broker) Disconnect(outage time.Duration) {
	b.step(func() {
		if b.state == closed {
			return
		}
		if b.state == connected {
			b.drop(disconnected, errConnectionLost)
			b.outageOver = make(chan struct{})
		}
		if ends := time.Now().Add(outage); ends.After(b.outageEnds) {
			b.outageEnds = ends
		}
		b.reconnectWhenDue()
	})
}

func (b *Broker) reconnectWhenDue() {
	switch now := time.Now(); {
	case b.state != disconnected:
	case b.outageEnds.After(now):
		b.reconnect.set(b.vhost, b.outageEnds, b.reconnectWhenDue)
	default:
		b.state, b.since = connected, now
		b.reconnects++
		close(b.outageOver)
	}
}

// drop gives up all that belongs to the connection.
func (b *Broker) drop(state connectionState, why error) {
	b.state, b.since = state, time.Now()
	for len(b.channels) > 0 {
		b.channels[0].close(why)
	}
	b.closeInboxes(why)
	for _, q := range b.queues {
		if q.owner == b {
			q.delete()
		}
	}
}

// Close ends the connection's consumers, gives their deliveries back, deletes its
// exclusive queues and waits for its goroutines. Closing the last connection
// drops every message. Closing twice is harmless.
func (b *Broker) Close() error {
	b.step(func() {
		switch b.state {
		case closed:
			return
		case connected:
			b.drop(closed, broker.ErrClosed)
		case disconnected:
			b.state = closed
			b.reconnect.stop()
			close(b.outageOver)
		}
		if b.connections--; b.connections == 0 {
			b.shutDown()
		}
	})
	b.pumps.Wait()
	return nil
}

// Status implements [broker.Broker].
func (b *Broker) Status() broker.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := broker.Status{
		Connected: b.state == connected, Since: b.since, Reconnects: b.reconnects,
		Version: b.version.String(), InProcess: true,
	}
	if b.state == disconnected || b.reconnects > 0 {
		status.LastError = errConnectionLost.Error()
	}
	return status
}

// do runs f as a step of the virtual host, once the connection is up.
func (b *Broker) do(ctx context.Context, f func() error) error {
	for {
		var outageOver <-chan struct{}
		err := broker.ErrClosed
		b.step(func() {
			switch b.state {
			case closed:
			case disconnected:
				outageOver = b.outageOver
			case connected:
				if err = ctx.Err(); err == nil {
					err = f()
				}
			}
		})
		if outageOver == nil {
			return err
		}
		select {
		case <-outageOver:
		case <-ctx.Done():
			return fmt.Errorf("%w while waiting for a connection", ctx.Err())
		}
	}
}
