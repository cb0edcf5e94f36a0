package topology

import (
	"fmt"

	"github.com/warren/warren/internal/field"
)

// The names and arguments of these queues are part of Warren's stored format.

// HoldingQueue returns the queue in which a route with OrderBy keeps messages of
// q that have waited too long to stay unacknowledged there. Its messages come
// before those of q. It is made when it is first needed, and is in no [Plan].
func (q QueueSpec) HoldingQueue() QueueSpec {
	return q.companion(".warren-held")
}

// PartitionQueues returns the queues among which a router shares out the messages
// of q, or none if q has no Partitions. Their messages come before those of q.
func (q QueueSpec) PartitionQueues() []QueueSpec {
	partitions := make([]QueueSpec, max(min(q.Partitions, maxPartitions), 0))
	for i := range partitions {
		partitions[i] = q.companion(fmt.Sprintf(".warren-part-%d", i))
		partitions[i].Role = RolePartition
	}
	return partitions
}

// companion returns a queue that holds messages on behalf of q. It dead-letters
// as q does and has its consumer timeout, but none of its limits.
func (q QueueSpec) companion(postfix string) QueueSpec {
	name, route := field.Postfixed(q.Name, postfix), q.DeadLetter
	if _, byBroker := q.Arguments["x-dead-letter-exchange"].(string); !byBroker || q.External {
		route = nil // the user may be allowed to send dead letters, and yet not to name the exchange
	}
	args := queueArguments(Queue{DeliveryLimit: unreachableLimit}, q.Type, route)
	if timeout, set := q.Arguments["x-consumer-timeout"]; set {
		args["x-consumer-timeout"] = timeout
	}
	return QueueSpec{ID: name, Name: name, Durable: true, Role: q.Role, Type: q.Type, DeadLetter: q.DeadLetter, Arguments: args}
}

// addPartitions adds the partitions of every queue that has any.
func (r *resolver) addPartitions() {
	for _, q := range r.plan.Queues {
		for _, partition := range q.PartitionQueues() {
			partition.External = is(r.External)
			r.plan.Queues = append(r.plan.Queues, partition)
		}
	}
}
