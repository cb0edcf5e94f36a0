package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/partition"
)

// Partitions have the type of their queue and dead-letter as it does. They are not
// migrated: they are made again, once they are empty and unused.

// checkPartitions notes the partitions that a change must replace, and returns why
// it cannot, if so.
func (s *session) checkPartitions(ctx context.Context, change *Change) (obstacle string, err error) {
	differ := false
	for _, q := range change.spec.PartitionQueues() {
		differences, err := q.Differences(ctx, s.broker)
		if err != nil {
			return "", err
		}
		differ = differ || len(differences) > 0
	}
	if !differ {
		return "", nil
	}
	holders, _, err := partition.Companions(ctx, s.broker, change.Queue)
	for _, h := range slices.Backward(holders) { // so that what is left can still be found
		if h.Name == change.spec.HoldingQueue().Name {
			continue
		}
		change.outdated = append(change.outdated, h.Name)
		if h.Messages+h.Consumers > 0 {
			obstacle = fmt.Sprintf("its partitions must be made again, and %q is in use; "+
				"let `warren status` show the queue empty, stop all of its instances, and migrate again", h.Name)
		}
	}
	return obstacle, err
}

// removeCompanions moves to the other queue the messages that a router keeps on
// behalf of the retired one, and deletes the queues that held them.
func (r *retirement) removeCompanions(ctx context.Context) error {
	holders, register, err := partition.Companions(ctx, r.broker, r.Queue)
	if err != nil {
		return err
	}
	for _, h := range holders {
		if r.into == "" && h.Messages > 0 {
			return nil // they are all kept, and the queue with them
		} else if r.into != "" {
			if err := r.move(ctx, r.own(), h.Name, (*transfer).drain); err != nil {
				return err
			}
		}
	}
	var names []string
	if register != nil {
		names = append(names, register.Name)
	}
	for _, h := range slices.Backward(holders) {
		names = append(names, h.Name)
	}
	return forEach(names, r.broker.DeleteEmptyQueue)(ctx)
}

// companionLoad returns how many messages and consumers the queue's companions have.
func (s *session) companionLoad(ctx context.Context, queue string) (messages, consumers int, err error) {
	holders, _, err := partition.Companions(ctx, s.broker, queue)
	for _, h := range holders {
		messages, consumers = messages+h.Messages, consumers+h.Consumers
	}
	return messages, consumers, err
}
