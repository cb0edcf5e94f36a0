package topology

import "github.com/warren/warren/internal/field"

// HoldingQueue returns the queue in which a route with OrderBy keeps messages of
// q that have waited too long to stay unacknowledged there. Its messages come
// before those of q. It is made when it is first needed, and is in no [Plan].
func (q QueueSpec) HoldingQueue() QueueSpec {
	return q.companion(field.Postfixed(q.Name, ".warren-held"))
}

// companion returns a queue that holds messages on behalf of q. It dead-letters
// as q does, and has none of its limits.
func (q QueueSpec) companion(name string) QueueSpec {
	route := q.DeadLetter
	if _, byBroker := q.Arguments["x-dead-letter-exchange"].(string); !byBroker || q.External {
		route = nil // Warren may be allowed to send dead letters and yet not to name the exchange
	}
	return QueueSpec{
		ID: name, Name: name, Durable: true, Role: q.Role, Type: q.Type, DeadLetter: q.DeadLetter,
		Arguments: queueArguments(Queue{DeliveryLimit: unreachableLimit}, q.Type, route),
	}
}
