package field

// DirectReplyTo is the queue name with which a channel asks RabbitMQ for direct
// replies. The broker adds a dot and an id of the channel to a request's ReplyTo.
const DirectReplyTo = "amq.rabbitmq.reply-to"

// InboxPrefix begins the address of a broker.Inbox. Such an address picks the
// channel that a request leaves by, and is never sent.
const InboxPrefix = DirectReplyTo + "#"
