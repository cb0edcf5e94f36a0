package memory

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	"github.com/warren/warren/internal/field"
)

// directReplyPrefix and an inbox's id are the routing key of a reply to it.
const directReplyPrefix = field.DirectReplyTo + "."

// OpenInbox implements [broker.Broker].
func (b *Broker) OpenInbox(ctx context.Context, deliver func(*broker.Message)) (broker.Inbox, error) {
	var opened broker.Inbox
	err := b.do(ctx, func() error {
		in := &inbox{connection: b, id: strconv.FormatUint(b.next(), 10), done: make(chan struct{})}
		in.changed.L = &b.mu
		b.inboxes[in.id], opened = in, in
		b.pumps.Go(func() { in.pump(deliver) })
		return nil
	})
	return opened, err
}

type inbox struct {
	connection *Broker
	id         string
	replies    []*broker.Message // not yet passed to deliver
	changed    sync.Cond         // signalled when replies or err changes
	err        error             // why it has ended
	done       chan struct{}
}

// pump calls deliver outside the lock, so that it may publish.
func (in *inbox) pump(deliver func(*broker.Message)) {
	defer close(in.done)
	for reply := in.receive(); reply != nil; reply = in.receive() {
		deliver(reply)
	}
}

// receive waits for a reply, and returns nil when there will be no more.
func (in *inbox) receive() (reply *broker.Message) {
	in.connection.mu.Lock()
	defer in.connection.mu.Unlock()
	for len(in.replies) == 0 && in.err == nil {
		in.changed.Wait()
	}
	if len(in.replies) > 0 {
		reply, in.replies = in.replies[0], in.replies[1:]
	}
	return reply
}

func (in *inbox) end(why error) {
	if in.err == nil {
		in.err = why
		delete(in.connection.inboxes, in.id)
		in.changed.Signal()
	}
}

// Close needs no time, so it works even if ctx has ended.
func (in *inbox) Close(context.Context) error {
	in.connection.step(func() { in.end(broker.ErrClosed) })
	return nil
}

func (in *inbox) Address() string { return field.InboxPrefix + in.id }

func (in *inbox) Done() <-chan struct{} { return in.done }

func (in *inbox) Err() error {
	select {
	case <-in.done:
		return in.err
	default:
		return nil
	}
}

// closeInboxes ends the inboxes of this connection.
func (b *Broker) closeInboxes(why error) {
	for _, in := range b.inboxes {
		if in.connection == b {
			in.end(why)
		}
	}
}

// rewriteReplyTo replaces the address of an inbox with the key that reaches it.
func (b *Broker) rewriteReplyTo(request *message) error {
	id, named := strings.CutPrefix(request.ReplyTo, field.InboxPrefix)
	if !named {
		return nil
	}
	if in := b.inboxes[id]; in == nil || in.connection != b {
		return fmt.Errorf("%w: ReplyTo names an inbox that is %w, or is another connection's", broker.ErrInvalid, broker.ErrClosed)
	}
	request.ReplyTo = directReplyPrefix + id
	return nil
}

// replyDirectly reports whether m is a direct reply. If so it gives m to its
// inbox, or drops it if the inbox has ended.
func (v *vhost) replyDirectly(m *message) bool {
	id, isReply := strings.CutPrefix(m.RoutingKey, directReplyPrefix)
	if !isReply || m.Exchange != "" {
		return false
	}
	if in := v.inboxes[id]; in != nil {
		d := &broker.Delivery{Message: m.Message}
		brokerkit.Arrive(d, field.DirectReplyTo)
		in.replies = append(in.replies, &d.Message)
		in.changed.Signal()
	}
	return true
}
