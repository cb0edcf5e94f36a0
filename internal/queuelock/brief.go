package queuelock

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// TryBriefly is [Try] for work that takes ten seconds at most. The lock then needs
// no consumer, and so no channel, but its loss goes unnoticed.
func TryBriefly(ctx context.Context, b broker.Broker, subject string) (release func(), err error) {
	err = b.DeclareQueue(ctx, topology.QueueSpec{Name: Name(subject), Type: topology.Classic, Exclusive: true, Arguments: topology.Arguments{
		"x-queue-type": string(topology.Classic),
		"x-expires":    expiry.Milliseconds(),
		"x-max-length": 1 + rand.Int64N(1<<53), // keeps out those who share the connection
	}})
	if errors.As(err, new(*topology.ConflictError)) || errors.Is(err, topology.ErrLocked) {
		return nil, ErrHeld
	} else if err != nil {
		return nil, err
	}
	reconnects := b.Status().Reconnects
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
		if b.Status().Reconnects == reconnects { // or else it has gone, and may be somebody else's
			_ = b.DeleteQueue(ctx, Name(subject)) // if it fails, the lock expires
		}
	}, nil
}
