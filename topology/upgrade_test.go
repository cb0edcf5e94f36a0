package topology_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestALengthPolicyDropsNoDeadLetter(t *testing.T) {
	v := rt.NewVHost(t)
	v.Policy("cap", ".*", map[string]any{"max-length": 100})
	b := rt.Dial(t, v.URL)
	rt.Must(t, topology.Declare(t.Context(), b, topology.Config{
		DefaultQueue: topology.Queue{Delays: new(false)},
		Queues: queues{
			"a": {},
			"b": {}, "b.dlq": {Type: topology.Classic},
			"c": {DeadLetterTo: target{Queue: "parked"}}, "parked": {DeadLetter: new(false)},
		},
	}))
	for _, dlq := range []string{"a.dlq", "b.dlq", "parked"} {
		kept := 0
		for ; kept < 300; kept++ {
			err := b.Publish(t.Context(), &broker.Message{Exchange: "warren.dlx", RoutingKey: dlq, ID: fmt.Sprint(kept)})
			if errors.Is(err, broker.ErrRefused) {
				break
			}
			rt.Must(t, err)
		}
		if kept == 300 {
			t.Fatalf("%s confirmed 300 letters, with room for 100", dlq)
		}
		rt.AwaitDepth(t, b, dlq, kept)
		equal(t, "the oldest letter", rt.Take(t, b, dlq, 1)[0].ID, "0")
	}
}

func TestQueuesOfTheFirstReleaseAreAccepted(t *testing.T) {
	b := rt.Dial(t, rt.NewVHost(t).URL)
	for _, q := range []topology.QueueSpec{
		{Name: "work.dlq", Durable: true, Arguments: args{"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}},
		{Name: "live", Durable: true, AutoDelete: true, Arguments: args{
			"x-queue-type": "classic", "x-dead-letter-exchange": "warren.dlx", "x-dead-letter-routing-key": "live.dlq",
		}},
	} {
		rt.Must(t, b.DeclareQueue(t.Context(), q))
	}
	config := topology.Config{Queues: queues{"work": {Delays: new(false)}, "live": {AutoDelete: new(true)}}}
	rt.Must(t, topology.Declare(t.Context(), b, config))

	config.DeadLetter.Queue.Arguments = args{"x-overflow": "reject-publish"}
	if err := topology.Declare(t.Context(), b, config); !errors.As(err, new(*topology.ConflictError)) {
		t.Errorf("an overflow that was asked for by name: %v", err)
	}
}

func TestAConflictLeadsWithTheTypeAndNamesTheCommand(t *testing.T) {
	b := rt.Dial(t, rt.URL(t))
	for from, to := range map[topology.QueueType]topology.QueueType{topology.Classic: topology.Quorum, topology.Quorum: topology.Classic, "": topology.Quorum} {
		name := rt.Name(t)
		old := topology.Queue{Type: from, TTL: time.Second, Delays: new(false)}
		if from == "" {
			old.Type, old.Arguments = topology.Classic, args{"x-queue-type": nil}
		}
		rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: queues{name: old}}))
		err := topology.Declare(t.Context(), b, topology.Config{Queues: queues{name: {Type: to, MaxLength: 5, Delays: new(false)}}})
		for _, want := range []string{
			fmt.Sprintf(`queue %q exists with x-queue-type = %q, but the topology wants %q`, name, old.Type, to),
			`x-message-ttl is "1000", not none`, `x-max-length is none, not "5"`, "warren topology migrate",
		} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%v\nlacks: %s", err, want)
			}
		}
	}
}

func TestQueuesOfEachInstanceShareOneDeadLetterQueue(t *testing.T) {
	for _, q := range []topology.Queue{{Exclusive: new(true)}, {AutoDelete: new(true)}} {
		q.Name = "cache.pod-1"
		p := resolve(t, topology.Config{Queues: queues{"cache": q}})
		equal(t, "objects", outline(p), []string{
			"direct exchange warren.dlx", "classic queue cache.pod-1 dies to warren.dlx/warren.temporary.dlq",
			"quorum queue warren.temporary.dlq", "warren.dlx/warren.temporary.dlq to warren.temporary.dlq",
		})
		equal(t, "delays", p.Queues[0].Delays, false)

		p = resolve(t, topology.Config{Queues: queues{"cache": q, "cache.pod-1.dlq": {}}})
		equal(t, "with its own listed", p.Queues[0].DeadLetter.Queue, "cache.pod-1.dlq")
	}
}
