package partition

import (
	"context"
	"errors"
	"math"

	"github.com/warren/warren/topology"
)

// Companion is a queue that a router keeps on behalf of another.
type Companion struct {
	Name string
	topology.QueueState
}

// Companions returns those that queue has on the broker, whatever a config says.
// First come the holders of its messages, with the oldest messages first. The
// register, whose consumers are the instances, is nil if there is none.
func Companions(ctx context.Context, d topology.Declarer, queue string) (holders []Companion, register *Companion, err error) {
	var errs []error
	find := func(q topology.QueueSpec) (found []Companion) {
		state, err := d.InspectQueue(ctx, q.Name)
		if err == nil {
			return []Companion{{q.Name, state}}
		} else if !errors.Is(err, topology.ErrNotFound) && !errors.Is(err, topology.ErrAccessRefused) {
			errs = append(errs, err)
		}
		return nil
	}
	q := topology.QueueSpec{Name: queue, Partitions: math.MaxInt} // which gives as many as there can be
	for _, partition := range q.PartitionQueues() {
		own := find(partition)
		if own == nil {
			break
		}
		holders = append(append(holders, find(partition.HoldingQueue())...), own...)
	}
	if found := find(registerOf(q)); found != nil {
		register = &found[0]
	}
	return append(holders, find(q.HoldingQueue())...), register, errors.Join(errs...)
}
