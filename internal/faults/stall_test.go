package faults

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// noticeWithin is how soon health and the log must show a stall.
const noticeWithin = 30 * time.Second

// retrier runs the route "work", on which every message succeeds at its second attempt.
type retrier struct {
	*rig
	done sync.Map // by body
}

func newRetrier(g *rig) *retrier {
	r := &retrier{rig: g}
	g.HandleFunc("work", func(_ context.Context, m *warren.Message) error {
		if m.Attempt == 1 {
			return warren.RetryAfter(errDeclined, twoSteps)
		}
		r.done.Store(string(m.Body), true)
		return nil
	})
	return r
}

// submit has the broker confirm n messages, and returns a check that all have succeeded.
func (r *retrier) submit(n int) (succeeded func() bool) {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = unique("message")
	}
	r.send(r.route("work").Queue, bodies...)
	return func() bool {
		for _, body := range bodies {
			if _, ok := r.done.Load(body); !ok {
				return false
			}
		}
		return true
	}
}

// expectStall checks that health and the log give the name and the remedy in time.
func (g *rig) expectStall(name, remedy string) {
	g.t.Helper()
	start, logged := time.Now(), len(g.log.String())
	rt.Eventually(g.t, "health and the log show the stall", func() bool {
		problem := g.Health().Topology
		return strings.Contains(problem, name) && strings.Contains(problem, remedy) && strings.Contains(g.log.String()[logged:], remedy)
	})
	if g.t.Logf("shown after %v: %s", time.Since(start).Round(time.Second), g.Health().Topology); time.Since(start) > noticeWithin {
		g.t.Errorf("that is over %v", noticeWithin)
	}
	g.expectUnready("not answer")
}

// A queue whose replica is gone is what a node leaves that was killed before it had saved the queue.
func TestHealthNamesAQueueWithNoLeader(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"warren.delay.125ms", "work"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			node, v := sharedNode(t), newVHost(t)
			r := newRetrier(newRig(t, v.URL, queues("work", "other")))
			undisturbed := r.bystander()
			rt.Run(t, r)
			ctl(t, node, "eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)),
				ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)).`, v.Name, queue))
			r.expectStall(strconv.Quote(queue), "rabbitmqctl delete_queue")
			undisturbed()

			ctl(t, node, "delete_queue", "--vhost", v.Name, queue)
			rt.Eventually(t, "it is declared again", func() bool { return strings.Contains(r.log.String(), "names=["+queue+"]") })
			r.awaitReady()
			rt.Eventually(t, "a retry gets through", r.submit(1))
		})
	}
}

func TestHealthShowsAClusterThatHasStalled(t *testing.T) {
	nodes := ownNodes(t, 3, impatient)
	ours, others := nodes[0], nodes[1:]
	r := newRetrier(newRigOn(t, ours, ours.URL(), queues("work")))
	stop := rt.Run(t, r)
	recovers := func(confirmedBefore func() bool) {
		t.Helper()
		rt.Eventually(t, "what was confirmed before the fault succeeds", confirmedBefore)
		r.awaitReady()
		rt.Eventually(t, "the broker confirms again", func() bool {
			return r.admin.Publish(t.Context(), &broker.Message{RoutingKey: "work"}) == nil
		})
		rt.Eventually(t, "new messages succeed", r.submit(10))
	}

	t.Log("two of three nodes are frozen")
	confirmed := r.submit(200)
	for _, node := range others {
		node.Freeze()
	}
	r.expectStall("work", "a quorum queue needs a majority")
	for _, node := range others {
		node.Thaw()
	}
	recovers(confirmed)

	t.Log("the service's node is cut off from the others")
	confirmed = r.submit(200)
	rt.Must(t, ours.Isolate(t.Context(), others...))
	r.expectStall("work", "a quorum queue needs a majority")
	rt.Must(t, ours.Rejoin(t.Context(), others...))
	if strings.HasPrefix(r.conn.Status().Version, "3.") { // whose metadata store heals only by a restart
		ours.Stop(syscall.SIGTERM)
		rt.Must(t, ours.Start(t.Context()))
	}
	recovers(confirmed)

	// A majority is left, so the queues elect new leaders. Whether retries then move
	// depends on where they were at that moment, but they must not stall in silence.
	t.Log("the leader of a delay queue is frozen, and the service is on another node")
	rt.Must(t, stop())
	leader := leaderOf(t, nodes, "warren.delay.250ms")
	ours = nodes[(slices.Index(nodes, leader)+1)%len(nodes)]
	r = newRetrier(newRigOn(t, ours, ours.URL(), topology.Config{Queues: map[string]topology.Queue{"work": {Name: "local"}}}))
	rt.Run(t, r)
	rt.Eventually(t, "a retry gets through", r.submit(1))
	leader.Freeze()
	start, confirmed := time.Now(), r.submit(10)
	for !confirmed() && time.Since(start) < noticeWithin {
		time.Sleep(100 * time.Millisecond)
	}
	if t.Logf("retries through: %v; health: %s", confirmed(), r.Health().Topology); !confirmed() {
		r.expectUnready("not answer")
	}
}
