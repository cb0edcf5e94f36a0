package memory_test

import (
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func (r rig) inbox() (broker.Inbox, <-chan *broker.Message) {
	r.Helper()
	replies := make(chan *broker.Message, 8)
	in, err := r.OpenInbox(r.Context(), func(m *broker.Message) { replies <- m })
	r.must(err)
	return in, replies
}

func TestReplyReachesTheInboxThatAsked(t *testing.T) {
	onBoth(t, func(r rig) {
		q := r.queue(topology.Classic, nil)
		other, _ := r.another()
		first, firstReplies := r.inbox()
		second, secondReplies := r.inbox()
		r.publish(&broker.Message{RoutingKey: q, ReplyTo: first.Address(), ID: "a"})
		r.publish(&broker.Message{RoutingKey: q, ReplyTo: second.Address(), ID: "b"})
		for _, request := range rabbittest.Take(r.T, r, q, 2) {
			r.publish(&broker.Message{RoutingKey: request.ReplyTo, ID: request.ID, AllowUnroutable: true})
		}
		r.equal(rabbittest.Receive(r.T, firstReplies).ID, "a")
		r.equal(rabbittest.Receive(r.T, secondReplies).ID, "b")
		r.is(r.Publish(r.Context(), &broker.Message{RoutingKey: r.name(), ReplyTo: first.Address()}), broker.ErrUnroutable)
		r.is(other.Publish(r.Context(), &broker.Message{RoutingKey: q, ReplyTo: first.Address()}), broker.ErrInvalid)
	})
}

func TestInboxEnds(t *testing.T) {
	onBoth(t, func(r rig) {
		q := r.queue(topology.Classic, nil)
		caller, hangUp := r.another()
		closed, _ := caller.inbox()
		lost, _ := caller.inbox()
		r.must(closed.Close(r.Context()))
		rabbittest.Receive(r.T, closed.Done())
		r.is(closed.Err(), broker.ErrClosed)
		r.is(caller.Publish(r.Context(), &broker.Message{RoutingKey: q, ReplyTo: closed.Address()}), broker.ErrClosed)
		r.depth(q, 0)

		r.must(lost.Err())
		r.must(hangUp())
		rabbittest.Receive(r.T, lost.Done())
		r.must(lost.Close(r.Context()))
	})
}
