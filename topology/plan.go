package topology

import "fmt"

// Plan is the exact set of objects that a [Config] stands for, with defaults
// applied and generated objects added. Treat it as read-only.
type Plan struct {
	Exchanges []ExchangeSpec
	Queues    []QueueSpec
	Bindings  []BindingSpec

	// Retired lists the bindings to remove once Bindings are made.
	Retired []BindingSpec

	// Requeue has its defaults applied. It is nil if the command is off.
	Requeue *Requeue

	queueByID map[string]int
}

// Queue returns the queue with the given id. The id of a generated dead-letter
// queue is its name.
func (p *Plan) Queue(id string) (QueueSpec, bool) {
	i, ok := p.queueByID[id]
	if !ok {
		return QueueSpec{}, false
	}
	return p.Queues[i], true
}

// Role says why an object is in a [Plan].
type Role string

// The roles.
const (
	RoleWork       Role = "work"        // listed in the Config
	RolePartition  Role = "partition"   // holds a share of the messages of a queue with Partitions
	RoleDeadLetter Role = "dead-letter" // carries or holds dead letters
	RoleDelay      Role = "delay"       // one of the objects that make messages wait
)

// ExchangeSpec is an exchange as it is declared.
type ExchangeSpec struct {
	Name                          string
	Type                          ExchangeType
	Durable, AutoDelete, Internal bool
	Arguments                     Arguments
	External                      bool // only checked to exist
	Role                          Role
}

// QueueSpec is a queue as it is declared.
type QueueSpec struct {
	ID, Name                       string
	Durable, AutoDelete, Exclusive bool
	Arguments                      Arguments
	AlsoAccept                     Arguments // see Queue.AlsoAccept
	Former                         Arguments // how the first release declared it differently, which is accepted too; nil is absent
	External                       bool      // only checked to exist
	Role                           Role

	Type                 QueueType
	SingleActiveConsumer bool
	Partitions           int              // see Queue.Partitions
	Concurrency          int              // see Queue.Concurrency
	DeliveryLimit        int              // 0 if the queue has none
	Delays               bool             // see Queue.Delays
	DeadLetter           *DeadLetterRoute // nil if the queue has no dead-lettering
}

// DeadLetterRoute is where a queue's dead letters are sent, by name.
type DeadLetterRoute struct {
	Exchange   string
	RoutingKey string // empty keeps the message's own
	Queue      string // empty if the bindings of Exchange decide
}

// BindingSpec is a binding as it is declared, by name. One of Queue and
// ToExchange is set.
type BindingSpec struct {
	Exchange, Queue, ToExchange string
	RoutingKey                  string
	Arguments                   Arguments
	External                    bool // left to someone else
	Role                        Role
}

// Same reports whether b and other are one binding to the broker.
func (b BindingSpec) Same(other BindingSpec) bool {
	return b.Exchange == other.Exchange && b.Queue == other.Queue && b.ToExchange == other.ToExchange &&
		b.RoutingKey == other.RoutingKey && fmt.Sprint(b.Arguments) == fmt.Sprint(other.Arguments)
}
