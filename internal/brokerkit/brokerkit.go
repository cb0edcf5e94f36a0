// Package brokerkit lets Warren's other brokers and publishers, such as the one in
// memory and the outbox, treat options and messages exactly as a broker.Conn does.
package brokerkit

import (
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit/shared"
)

var (
	// Apply returns the settings that opts add up to, and p wrapped in their middleware.
	Apply = shared.Apply.(func(p broker.Publisher, opts ...broker.Option) (broker.Config, broker.Publisher))

	// Prepare checks m as Publish does, and returns it as it is sent: with an id, a
	// timestamp and headers in their wire types. The result may share m's headers
	// and body. The error wraps broker.ErrInvalid. A maxBodySize of 0 means the default.
	Prepare = shared.Prepare.(func(m *broker.Message, maxBodySize int) (broker.Message, error))

	// Arrive turns a message as it came off queue into what a handler sees, by
	// moving bookkeeping out of its headers and into its fields.
	Arrive = shared.Arrive.(func(d *broker.Delivery, queue string))
)
