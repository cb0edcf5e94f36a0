package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

// registerOf returns the queue that records how many partitions q has, as its length
// limit. It never holds a message. Its name and arguments are a stored format.
func registerOf(q topology.QueueSpec) topology.QueueSpec {
	return topology.QueueSpec{
		Name: field.Postfixed(q.Name, ".warren-parts"), Type: q.Type, Durable: true, Role: topology.RolePartition,
		Arguments: topology.Arguments{"x-queue-type": string(q.Type), "x-max-length": int64(q.Partitions)},
	}
}

// register makes the caller a consumer of the queue's register. If that records
// another number of partitions, keys would move while their earlier messages wait
// elsewhere. So it is replaced only if those partitions are empty and unused.
func register(ctx context.Context, c consume.Config) (broker.Consumer, error) {
	spec := registerOf(c.Queue)
	lock, err := queuelock.Try(ctx, c.Broker, spec.Name)
	for pauses := wait.Backoff(20*time.Millisecond, countEvery); errors.Is(err, queuelock.ErrHeld) && wait.Sleep(ctx, pauses.NextBackOff()); {
		lock, err = queuelock.Try(ctx, c.Broker, spec.Name)
	}
	if errors.Is(err, topology.ErrAccessRefused) {
		return nil, fmt.Errorf("Partitions needs this user to configure and read the queues whose names begin with %q: %w", c.Queue.Name+".", err)
	} else if err != nil {
		return nil, err
	}
	defer lock.Release(ctx)

	plan := topology.Plan{Queues: []topology.QueueSpec{spec}}
	err = plan.Declare(ctx, c.Broker)
	if _, differs := errors.AsType[*topology.ConflictError](err); differs {
		if err = checkUnused(ctx, c); err == nil {
			err = c.Broker.DeleteQueue(ctx, spec.Name)
		}
		if err == nil {
			err = plan.Declare(ctx, c.Broker)
		}
	}
	if err != nil {
		return nil, err
	}
	return c.Broker.Consume(ctx, spec.Name, 1, func(*broker.Delivery) {})
}

// NoneInUse returns the precondition of a route whose queue has no partitions: any
// that it had before are empty and unused. An ordered route checks that before each
// subscription, as it may take over from an instance that has them.
func NoneInUse(c consume.Config) func(context.Context) error {
	settled := c.Queue.Exclusive || c.Queue.AutoDelete
	return func(ctx context.Context) error {
		if settled {
			return nil
		}
		err := checkUnused(ctx, c)
		settled = err == nil && c.Key == nil
		return err
	}
}

// checkUnused fails if an instance is using partitions of the queue, or they hold messages.
func checkUnused(ctx context.Context, c consume.Config) error {
	inspect := func(queue string) (state topology.QueueState, exists bool, err error) {
		for i := 0; i < 2 && err == nil && state == (topology.QueueState{}); i++ { // a slow quorum queue says that it is empty
			state, err = c.Broker.InspectQueue(ctx, queue)
		}
		if errors.Is(err, topology.ErrNotFound) || errors.Is(err, topology.ErrAccessRefused) {
			return state, false, nil
		}
		return state, err == nil, err
	}
	members, exists, err := inspect(registerOf(c.Queue).Name)
	if !exists {
		return err
	}
	messages, consumers, widest := 0, members.Consumers, c.Queue
	widest.Partitions = math.MaxInt // which gives as many as there can be
	for _, partition := range widest.PartitionQueues() {
		own, exists, err := inspect(partition.Name)
		if err != nil {
			return err
		} else if !exists {
			break
		}
		held, _, err := inspect(partition.HoldingQueue().Name)
		if err != nil {
			return err
		}
		messages, consumers = messages+own.Messages+held.Messages, consumers+own.Consumers
	}
	if messages+consumers == 0 {
		return nil
	}
	return fmt.Errorf("queue %q was given another number of Partitions before, and they are in use (%d messages waiting, %d instances); "+
		"to keep order, run the old setting until `warren status` shows the queue empty, stop all of its instances, and then start this one",
		c.Queue.Name, messages, members.Consumers)
}
