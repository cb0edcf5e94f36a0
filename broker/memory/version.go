package memory

import (
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// Version is a release of RabbitMQ that the memory broker can behave as.
type Version int

// The versions.
const (
	RabbitMQ42 Version = iota

	// RabbitMQ43 follows the source and documentation of that release. A quorum
	// queue counts neither a requeue nor a consumer timeout against its delivery
	// limit, and its priorities are strict. Only quorum queues have a consumer
	// timeout, and it cancels the consumer. Some declarations are refused.
	RabbitMQ43
)

// String returns the version as [broker.Status] shows it.
func (v Version) String() string {
	if v >= RabbitMQ43 {
		return "4.3.5"
	}
	return "4.2.5"
}

// checkQueue refuses a queue that earlier versions accept.
func (v Version) checkQueue(q topology.QueueSpec) error {
	storage, _ := field.Int(q.Arguments["x-queue-version"])
	switch {
	case v < RabbitMQ43:
	case !q.Durable && !q.Exclusive:
		return errors.New("RabbitMQ 4.3 refuses a queue that is neither durable nor exclusive")
	case q.Arguments["x-queue-mode"] != nil, q.Arguments["x-queue-master-locator"] != nil:
		return errors.New("RabbitMQ 4.3 refuses x-queue-mode and x-queue-master-locator")
	case storage == 1:
		return errors.New("RabbitMQ 4.3 refuses an x-queue-version of 1")
	}
	return nil
}

// checkBinding refuses a binding key that earlier versions accept.
func (v Version) checkBinding(from topology.ExchangeType, key string) error {
	wildcards := 0
	for word := range strings.SplitSeq(key, ".") {
		if word == "#" {
			wildcards++
		}
	}
	if v >= RabbitMQ43 && from == topology.Topic && wildcards > 2 {
		return fmt.Errorf("RabbitMQ 4.3 refuses the key %q, which has more than two #", key)
	}
	return nil
}

// arguments lists the queue arguments that the version checks and compares.
func (v Version) arguments() []argument {
	if v >= RabbitMQ43 {
		return argumentsOf43
	}
	return argumentsOf42
}
