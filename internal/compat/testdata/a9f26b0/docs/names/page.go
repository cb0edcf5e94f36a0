package page

import (
	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
	"github.com/warren/warren/warrentest"
)

// The names that the pages mention outside their blocks of code.
var (
	_ broker.Broker
	_ broker.Config
	_ broker.Decimal
	_ = broker.Dial
	_ = broker.ErrOutcomeUnknown
	_ = broker.ErrRefused
	_ = broker.Errors
	_ = broker.FromEnv
	_ broker.PublishError
	_ broker.Publisher
	_ = broker.Use
	_ = deadletter.Mount
	_ = file.Load
	_ = file.Parse
	_ middleware.Config
	_ = middleware.CorrelationID
	_ = middleware.InfoFrom
	_ = middleware.LogHandler
	_ = middleware.Outgoing
	_ = middleware.Recover
	_ = middleware.Retry
	_ middleware.RetryPolicy
	_ = middleware.Standard
	_ = middleware.Timeout
	_ = middleware.WithCorrelationID
	_ outbox.Config
	_ = outbox.Migrations
	_ = outbox.New
	_ = spring.Decompress
	_ = spring.JSONMessage
	_ = spring.Pack
	_ spring.Packing
	_ = spring.Property
	_ = spring.Split
	_ = spring.TypeID
	_ topology.Config
	_ = topology.Declare
	_ = topology.DefaultExchangeName
	_ = topology.ErrAccessRefused
	_ = topology.FromEnv
	_ = warren.Ack
	_ = warren.Discard
	_ = warren.DrainTimeout
	_ = warren.MessageFrom
	_ warren.Mux
	_ = warren.OrderBy
	_ = warren.OutcomeOf
	_ = warren.Paused
	_ = warren.Permanent
	_ = warren.Reject
	_ = warren.Requeue
	_ = warren.RetryAfter
	_ warren.RouteChecker
	_ = warren.RouteDefaults
	_ = warren.Stopping
	_ = warren.Unpack
	_ = warren.With
	_ = warren.WithHeaders
	_ = warrentest.Dial
	_ = warrentest.Handle
	_ = warrentest.Memory
	_ = warrentest.New
)
