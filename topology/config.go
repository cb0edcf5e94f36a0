// Package topology describes the exchanges, queues and bindings that should
// exist, and declares them on a broker.
//
// A [Config] says only what differs from the defaults: exchanges are durable
// topic exchanges, and queues are durable quorum queues, each with a
// dead-letter queue named after it. [Config.Resolve] checks a Config and works
// out the exact objects, as a [Plan]; [Declare] creates them.
//
// A nil *bool is unset. Write new(true) or new(false) to set one.
package topology

import "time"

// Config describes a topology. Its maps are keyed by id, which is how
// bindings and routers refer to an object whatever its name on the broker.
type Config struct {
	// DefaultExchange and DefaultQueue fill what an entry of Exchanges or
	// Queues leaves unset. Arguments merge. Names are not inherited.
	DefaultExchange Exchange `env:", prefix=DEFAULT_EXCHANGE_"`
	DefaultQueue    Queue    `env:", prefix=DEFAULT_QUEUE_"`

	Exchanges map[string]Exchange
	Queues    map[string]Queue
	Bindings  map[string]Binding

	DeadLetter DeadLetter `env:", prefix=DEAD_LETTER_"`
	Requeue    Requeue    `env:", prefix=REQUEUE_"`

	// External switches all declaring off. Every object, the generated ones
	// included, is only checked to exist.
	External *bool `env:"EXTERNAL"`
}

// ExchangeType is how an exchange matches messages to its bindings.
type ExchangeType string

// The exchange types.
const (
	Topic   ExchangeType = "topic"
	Direct  ExchangeType = "direct"
	Fanout  ExchangeType = "fanout"
	Headers ExchangeType = "headers"
)

// DefaultExchangeName stands for the broker's nameless exchange, which routes
// by queue name, in settings where an empty string means unset.
const DefaultExchangeName = "amq.default"

// Exchange describes an exchange.
type Exchange struct {
	Name       string       `env:"NAME"`        // default: the id
	Type       ExchangeType `env:"TYPE"`        // default: Topic
	Durable    *bool        `env:"DURABLE"`     // default: true
	AutoDelete *bool        `env:"AUTO_DELETE"` // deleted with its last binding
	Internal   *bool        `env:"INTERNAL"`    // takes messages from other exchanges only

	// Delayed declares an exchange of the delayed-message plugin, for brokers
	// that still have it. Warren's own delays do not need it. It returns
	// every message that it delays, so publish to it with AllowUnroutable.
	Delayed *bool `env:"DELAYED"`

	// External marks an exchange that someone else declares. It must exist.
	External *bool `env:"EXTERNAL"`

	Arguments Arguments `env:"ARGUMENTS"`
}

// QueueType is how a queue stores its messages.
type QueueType string

// The queue types.
const (
	Quorum  QueueType = "quorum"  // replicated across the cluster
	Classic QueueType = "classic" // on one node
)

// Queue describes a queue.
type Queue struct {
	Name string `env:"NAME"` // default: the id

	// Type defaults to Quorum, or to Classic where another field demands it.
	Type QueueType `env:"TYPE"`

	Durable    *bool `env:"DURABLE"`     // default: true, unless Exclusive
	AutoDelete *bool `env:"AUTO_DELETE"` // deleted with its last consumer
	Exclusive  *bool `env:"EXCLUSIVE"`   // private to one connection, and deleted with it

	// TTL is how long a message may wait before it is dead-lettered.
	TTL time.Duration `env:"TTL"`

	// MaxLength and MaxBytes bound the queue. A full queue refuses new
	// messages, so their publisher gets an error; it drops none.
	MaxLength int `env:"MAX_LENGTH"`
	MaxBytes  int `env:"MAX_BYTES"`

	// MaxPriority, from 1 to 255, makes a priority queue.
	MaxPriority int `env:"MAX_PRIORITY"`

	// SingleActiveConsumer has one consumer receive while the others stand by.
	SingleActiveConsumer *bool `env:"SINGLE_ACTIVE_CONSUMER"`

	// Partitions, from 2 to 256, is how many instances can work at once on a
	// route with OrderBy.
	Partitions int `env:"PARTITIONS"`

	// Concurrency is how many of this queue's messages one instance handles at
	// once. Zero leaves that to the route.
	Concurrency int `env:"CONCURRENCY"`

	// DeliveryLimit is how often a quorum queue takes a message back before it
	// dead-letters it: the backstop against one that crashes the process. The
	// default is 20, or out of reach if the queue has no dead-lettering. On an
	// External queue, state the limit it has if that is not 20.
	DeliveryLimit int `env:"DELIVERY_LIMIT"`

	// DeadLetter says whether failed and expired messages move elsewhere. The
	// default is true, except on an External queue without DeadLetterTo.
	DeadLetter   *bool            `env:"DEAD_LETTER"`
	DeadLetterTo DeadLetterTarget `env:", prefix=DEAD_LETTER_TO_"`

	// Delays says whether this queue's retries wait in the broker's delay
	// queues. If false, those are not needed, and the consumer holds a retry
	// unacknowledged until it is due. The default is true, except on an exclusive
	// or auto-delete queue, which its delay queue would outlive.
	Delays *bool `env:"DELAYS"`

	// External marks a queue that someone else declares, together with its
	// dead-letter queue. They must exist.
	External *bool `env:"EXTERNAL"`

	Arguments Arguments `env:"ARGUMENTS"`

	// AlsoAccept holds further arguments that the queue may have if it already
	// exists. A new queue does not get them.
	AlsoAccept Arguments `env:"ALSO_ACCEPT"`
}

// DeadLetterTarget says where one queue's dead letters go. The zero value
// means a queue of its own, through the shared dead-letter exchange. Exclusive
// and auto-delete queues share "warren.temporary.dlq" instead.
type DeadLetterTarget struct {
	// Exchange is an exchange id or [DefaultExchangeName]. An External queue
	// may also give the name of an existing exchange.
	Exchange string `env:"EXCHANGE"`

	// RoutingKey defaults to the name of the receiving queue. If Exchange and
	// RoutingKey are set and Queue is not, your own bindings do the routing.
	RoutingKey string `env:"ROUTING_KEY"`

	// Queue is the id of a queue, or else a name for the generated one. A
	// queue with a TTL that names a work queue here is a waiting queue.
	Queue string `env:"QUEUE"`
}

// Binding routes messages from an exchange to a queue or to another exchange.
type Binding struct {
	Exchange   string    `env:"EXCHANGE"`    // id of the source
	Queue      string    `env:"QUEUE"`       // id of the destination, or
	ToExchange string    `env:"TO_EXCHANGE"` // id of the destination exchange
	RoutingKey string    `env:"ROUTING_KEY"`
	Arguments  Arguments `env:"ARGUMENTS"`

	// External marks a binding that someone else makes. AMQP cannot check it.
	External *bool `env:"EXTERNAL"`

	// Retired removes the binding from the broker if it is there, after the
	// other bindings are made.
	Retired *bool `env:"RETIRED"`
}

// DeadLetter holds the dead-letter settings that all queues share. They do not
// inherit from the default exchange and queue, whose TTL, length limit or
// auto-delete flag would lose dead letters.
type DeadLetter struct {
	// Exchange defaults to a durable direct exchange named "warren.dlx".
	Exchange Exchange `env:", prefix=EXCHANGE_"`

	// Postfix is added to a queue's name to name its dead-letter queue. The
	// default is ".dlq".
	Postfix string `env:"POSTFIX"`

	// Queue is the template of every generated dead-letter queue. To change
	// just one, list it in Config.Queues under its name.
	Queue Queue `env:", prefix=QUEUE_"`
}

// RequeueID is the id of the queue that [Requeue] describes.
const RequeueID = "warren.requeue"

// Requeue configures the command that sends dead letters back, which package
// deadletter serves. It is off until its exchange, queue and key are named.
type Requeue struct {
	Exchange   Exchange `env:", prefix=EXCHANGE_"`
	Queue      Queue    `env:", prefix=QUEUE_"`
	RoutingKey string   `env:"ROUTING_KEY"`

	// Threshold is how often one message may be requeued. The default is 3.
	Threshold int `env:"THRESHOLD"`

	// Timeout is how long a command waits on a silent dead-letter queue. The
	// default is 3 seconds.
	Timeout time.Duration `env:"TIMEOUT"`

	// Cron, six fields with seconds first, requeues MessageCount messages
	// (default 10) from every dead-letter queue on a schedule.
	Cron         string `env:"CRON"`
	MessageCount int    `env:"MESSAGE_COUNT"`
}

// Arguments are the optional arguments of a declaration. They override those
// that Warren generates, and a nil value leaves that argument out.
type Arguments map[string]any

func is(flag *bool) bool { return flag != nil && *flag }

func isOr(flag *bool, unset bool) bool {
	if flag == nil {
		return unset
	}
	return *flag
}
