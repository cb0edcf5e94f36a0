package queuelock

import (
	"context"
	"errors"

	"github.com/warren/warren/broker"
)

// When a node of a cluster dies, its exclusive queues stay until it comes back, and
// quorum queues go on counting its consumers. A lock that was held through that
// node can then be neither taken nor deleted, so every lock has a spare.

// Spare returns the subject of the lock that stands in while that on subject is abandoned.
func Spare(subject string) string { return subject + "-spare" }

// Abandoned reports whether the lock on subject was held through a node that is now
// down. It sends the lock's queue an empty message, which only then is refused.
func Abandoned(ctx context.Context, b broker.Broker, subject string) bool {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	probe := &broker.Message{RoutingKey: Name(subject), Transient: true, AllowUnroutable: true}
	if !errors.Is(b.Publish(ctx, probe), broker.ErrRefused) {
		return false
	}
	// A queue that is being deleted refuses too, but only once.
	return errors.Is(b.Publish(ctx, probe), broker.ErrRefused)
}
