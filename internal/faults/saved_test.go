package faults

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestAKillJustAfterDeclaringLosesNothing(t *testing.T) {
	const each = 100
	node, v := wholeNode(t), newVHost(t)
	b := rt.Dial(t, v.URL)
	// One wait for each of the 29 queues would take over half a minute.
	within(t, "declaring", 12*time.Second, func() { rt.Must(t, topology.Declare(t.Context(), b, queues("work"))) })
	rt.Must(t, b.DeclareQueue(t.Context(), topology.QueueSpec{Name: "last", Durable: true, Arguments: topology.Arguments{"x-queue-type": "quorum"}}))
	rt.Must(t, b.Publish(t.Context(), slices.Repeat([]*broker.Message{{RoutingKey: "work"}, {RoutingKey: "last"}}, each)...))
	node.Stop(syscall.SIGKILL)
	rt.Must(t, node.Start(t.Context()))
	for _, queue := range []string{"work", "last"} {
		rt.AwaitDepth(t, b, queue, each)
	}
}

// Whether the kill comes in time to break the queue is left to chance. Either way
// the declaration must tell the truth.
func TestAKillWhileDeclaringIsNoSuccessUnlessTheQueueWorks(t *testing.T) {
	node, v := wholeNode(t), newVHost(t)
	b, watcher := rt.Dial(t, v.URL), rt.Dial(t, v.URL)
	declared := make(chan error, 1)
	go func() {
		declared <- b.DeclareQueue(t.Context(), topology.QueueSpec{Name: "new", Durable: true, Arguments: topology.Arguments{"x-queue-type": "quorum"}})
	}()
	rt.AwaitDepth(t, watcher, "new", 0)
	time.Sleep(100 * time.Millisecond) // the broker has confirmed it, and has not saved it
	node.Stop(syscall.SIGKILL)
	rt.Must(t, node.Start(t.Context()))
	if err := rt.Receive(t, declared); err != nil {
		if t.Log(err); !strings.Contains(err.Error(), "rabbitmqctl delete_queue") {
			t.Fatal("the error gives no remedy")
		}
		ctl(t, node, "delete_queue", "--vhost", v.Name, "new")
		return
	}
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: "new"}))
}
