package broker

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// Conn is a [Broker] backed by RabbitMQ. It holds two connections, because an
// alarm blocks a connection that publishes, acknowledgements included. It
// replaces either when it is lost. [Conn.CheckQueue] opens a third.
type Conn struct {
	config     Config
	publisher  Publisher // publish, wrapped in middleware
	publishing *link
	consuming  *link // also declares, so exclusive queues are its own
	checking   checkConnection

	delays        delays
	newQueues     newQueues
	subscriptions subscriptions

	// channelsScarce is set once the broker has refused a channel. From then on
	// both connections use as few as they can.
	channelsScarce atomic.Bool

	stop  context.CancelFunc
	links sync.WaitGroup
}

var _ Broker = (*Conn)(nil)

// Dial connects to RabbitMQ. The url has the form
// amqp[s]://user:password@host:port[,host:port]/vhost, and may be empty if a
// [Config] or the defaults say enough. Dial tries each address once, unless it
// is given [ConnectInBackground]; from then on the Conn reconnects until it is
// closed. The context bounds only Dial.
func Dial(ctx context.Context, url string, opts ...Option) (*Conn, error) {
	o := gather(opts)
	config, err := o.config.complete(url)
	if err != nil {
		return nil, err
	}
	c := &Conn{config: config}
	c.consuming, c.publishing = c.newLink(forConsuming), c.newLink(forPublishing)
	c.checking.lock = make(chan struct{}, 1)
	c.newQueues.disposable, c.newQueues.declaring = o.disposable, make(chan struct{}, maxDeclaring)
	c.publisher = o.wrap(PublisherFunc(c.publish), c.Status)

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.stop = stop
	first := 0
	for _, l := range []*link{c.consuming, c.publishing} {
		var s *session
		if !o.inBackground {
			l.next = first // both connections go to the first node that answers
			if s, err = l.connect(ctx); err != nil {
				_ = c.Close()
				return nil, err
			}
			first = l.next
		}
		c.links.Go(func() { l.maintain(life, s) })
	}
	return c, nil
}

// Close closes both connections, within two seconds, and waits for the Conn's
// goroutines. Publishes in progress fail. Closing twice is harmless.
func (c *Conn) Close() error {
	c.stop()
	c.links.Wait()
	return nil
}

// Middleware returns the publisher that each middleware given to [Use] has made,
// outermost first.
func (c *Conn) Middleware() []Publisher { return c.publisher.(*checkedPublisher).Middleware() }

// Format implements fmt.Formatter, as fmt cannot hide a [Secret] in an unexported field.
func (c *Conn) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "broker.Conn%v", c.config.Addresses)
}

// Status implements [Broker]. It is connected only if both connections are.
func (c *Conn) Status() Status {
	status, other := c.consuming.status(), c.publishing.status()
	blocked, reconnects := other.Blocked, max(status.Reconnects, other.Reconnects)
	if status.Connected && (!other.Connected || other.Since.After(status.Since)) {
		status, other = other, status
	}
	status.Blocked, status.Reconnects, status.LastError = blocked, reconnects, cmp.Or(status.LastError, other.LastError)
	return status
}
