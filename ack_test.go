package warren_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// ackTwice acknowledges early, twice, and then waits until it is cancelled.
func ackTwice(ctx context.Context, acked chan<- error) error {
	acked <- errors.Join(warren.Ack(ctx), warren.Ack(ctx))
	<-warren.Stopping(ctx)
	return nil
}

func TestAckFreesTheDeliveryWhileTheHandlerRuns(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a", "b", "c")
		acked := make(chan error, 3)
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error { return ackTwice(ctx, acked) }, warren.Prefetch(1))
		stop := rabbittest.Run(t, r)
		rabbittest.Must(t, rabbittest.Receive(t, acked))
		g.Holding(r, 2) // a window of one has room for "b" only if "a" is acknowledged
		rabbittest.Must(t, stop())
		g.Left(2, 0)
		if problem := r.Health().Routes[0].LastError; problem != "" {
			t.Errorf("the route was interrupted: %s", problem)
		}
	})
}

func TestAckCoversAWholeBatch(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send(routetest.Numbers(6)...)
		acked := make(chan error, 2)
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 3, Wait: time.Hour},
			func(ctx context.Context, _ []*warren.Message) error { return ackTwice(ctx, acked) }, warren.Prefetch(3))
		rabbittest.Run(t, r)
		rabbittest.Must(t, rabbittest.Receive(t, acked))
		g.Holding(r, 6)
	})
}

// The message that middleware kept from the handler is still unacknowledged, so it meets the consumer timeout.
func TestAckedBatchOutlivesItsChannelWhicheverMessageWasFiltered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := routetest.Memory(t, topology.Queue{Arguments: topology.Arguments{"x-consumer-timeout": 60_000}})
		g.Send("filtered", "a")
		filter := func(next warren.Handler) warren.Handler {
			return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				if string(m.Body) == "filtered" {
					return nil
				}
				return next.Handle(ctx, m)
			})
		}
		ended := make(chan error, 1)
		r := g.Router()
		r.HandleBatch(g.Queue, warren.Batch{Size: 2, Wait: time.Second}, func(ctx context.Context, _ []*warren.Message) error {
			err := warren.Ack(ctx)
			time.Sleep(time.Hour)
			ended <- errors.Join(err, context.Cause(ctx))
			return nil
		}, warren.With(filter))
		rabbittest.Run(t, r)
		rabbittest.Must(t, <-ended)
	})
}

// Waiting behind long jobs, a message is given back often enough to be suspected of a crash.
func TestAckedJobsKeepEveryWorkerBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, jobs = 8, 64
		g := routetest.Memory(t, topology.Queue{})
		g.Send(routetest.Numbers(jobs)...)
		var began, work atomic.Int64
		done := make(chan struct{}, jobs)
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error {
			if err := warren.Ack(ctx); err != nil {
				return err
			}
			takes := 4*time.Hour + time.Duration(began.Add(1)%workers)*30*time.Minute
			work.Add(int64(takes))
			time.Sleep(takes)
			done <- struct{}{}
			return nil
		}, warren.Concurrency(workers))
		start := time.Now()
		rabbittest.Run(t, r)
		for range jobs {
			<-done
		}
		if took, ideal := time.Since(start), time.Duration(work.Load()/workers); took > ideal+8*time.Hour {
			t.Errorf("%v of work for each worker took %v", ideal, took)
		}
	})
}

func TestAckLeavesEveryOutcomeWorking(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("fail", "requeue", "reject")
		var seen routetest.Log
		var requeued atomic.Bool
		r := g.Router()
		r.Use(middleware.Standard(routetest.Quick)...)
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if err := warren.Ack(ctx); err != nil {
				t.Error(err)
			}
			seen.Add(fmt.Sprintf("%s%d", m.Body, m.Attempt))
			switch body := string(m.Body); {
			case body == "fail":
				return io.EOF
			case body == "reject":
				return warren.Reject(nil)
			case !requeued.Swap(true):
				return warren.Requeue(nil)
			}
			return nil
		})
		stop := rabbittest.Run(t, r)
		routetest.Same(t, routetest.Bodies(g.Dead(2)), "fail", "reject")
		routetest.Same(t, seen.Await(t, 6), "fail1", "fail2", "fail3", "requeue1", "requeue1", "reject1")
		rabbittest.Must(t, stop())
		g.Left(0, 0)
	})
}

func TestAckedJobThatShutdownCutsShortIsKept(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("a")
		acked := make(chan error, 1)
		r := g.Router(warren.DrainTimeout(time.Millisecond))
		r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error {
			acked <- warren.Ack(ctx)
			<-ctx.Done()
			return ctx.Err()
		})
		stop := rabbittest.Run(t, r)
		rabbittest.Must(t, rabbittest.Receive(t, acked))
		rabbittest.Must(t, stop())
		g.Left(1, 0)
	})
}

func TestAckedJobThatWaitsForItsTurnAgainIsKept(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send("requeued", "slow")
		var seen routetest.Log
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, m *warren.Message) error {
			if string(m.Body) == "requeued" {
				return warren.Requeue(warren.Ack(ctx))
			}
			time.Sleep(500 * time.Millisecond) // nothing shows the end of the other's pause
			seen.Add("slow")
			<-warren.Stopping(ctx)
			return nil
		}, warren.OrderBy(orderKey))
		stop := rabbittest.Run(t, r)
		seen.Await(t, 1)
		rabbittest.Must(t, stop())

		next := g.Router()
		next.Handle(g.Queue, &seen, warren.OrderBy(orderKey))
		rabbittest.Run(t, next)
		routetest.Equal(t, seen.Await(t, 2), "slow", "requeued")
	})
}

func TestAckedJobDoesNotHoldUpAPause(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		g.Send(routetest.Numbers(5)...)
		acked, release := make(chan error, 5), make(chan struct{})
		defer close(release)
		r := g.Router()
		r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error {
			_ = r.Pause(g.Queue)
			<-warren.Stopping(ctx)
			acked <- warren.Ack(ctx)
			<-release
			return ctx.Err()
		}, warren.Prefetch(5))
		rabbittest.Run(t, r)
		rabbittest.Must(t, rabbittest.Receive(t, acked))
		g.Left(4, 0)
	})
}

func TestAckOutsideARouterDoesNothing(t *testing.T) {
	rabbittest.Must(t, warren.Ack(t.Context()))
}

// ackLosingBroker's consumers never learn that a settlement has arrived.
type ackLosingBroker struct{ broker.Broker }

type ackLosingConsumer struct{ broker.Consumer }

func (b ackLosingBroker) Consume(ctx context.Context, queue string, window int, deliver func(*broker.Delivery)) (broker.Consumer, error) {
	c, err := b.Broker.Consume(ctx, queue, window, deliver)
	return ackLosingConsumer{c}, err
}

func (ackLosingConsumer) Sync(context.Context) error { return broker.ErrClosed }

func TestAckThatFailedFailsAgain(t *testing.T) {
	g := routetest.Memory(t, topology.Queue{})
	g.Broker = ackLosingBroker{g.Broker}
	g.Send("a")
	errs := make(chan error, 2)
	r := g.Router()
	r.HandleFunc(g.Queue, func(ctx context.Context, _ *warren.Message) error {
		errs <- warren.Ack(ctx)
		errs <- warren.Ack(ctx)
		return nil
	})
	rabbittest.Run(t, r)
	for range 2 {
		if err := rabbittest.Receive(t, errs); !errors.Is(err, warren.ErrDeliveryLost) {
			t.Errorf("Ack: %v, want ErrDeliveryLost", err)
		}
	}
}
