package migrate_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

var inOneLine = warren.OrderBy(func(*warren.Message) string { return "all" })

// serve runs a router that records the orders. It is slow until hurry is called,
// so that the queue keeps its backlog.
func (r rig) serve(c topology.Config, seen *ledger, opts ...warren.RouteOption) (router *warren.Router, hurry func()) {
	slow, hurry := context.WithCancel(context.Background())
	router = warren.NewRouter(r.connect(), c, warren.Logger(rt.Logger(r.T)))
	router.HandleFunc("billing", func(_ context.Context, m *warren.Message) error {
		select {
		case <-slow.Done():
		case <-time.After(20 * time.Millisecond):
		}
		seen.add(m)
		return nil
	}, opts...)
	rt.Run(r.T, router)
	return router, hurry
}

func TestRoutersWaitAndResumeInOrder(t *testing.T) {
	single := func(q topology.Queue) topology.Config {
		q.SingleActiveConsumer = new(true)
		return shop(q)
	}
	for name, tc := range map[string]struct {
		from, to  topology.Config
		instances int
		opts      []warren.RouteOption
	}{
		"to quorum":              {classic, quorum, 1, nil},
		"to classic":             {quorum, classic, 1, nil},
		"ordered":                {classic, quorum, 2, []warren.RouteOption{inOneLine}},
		"single active consumer": {single(topology.Queue{}), single(topology.Queue{Type: topology.Classic}), 2, nil},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r rig) {
				r.declare(tc.from)
				r.fill(3000)
				var seen ledger
				var routers []*warren.Router
				var hurries []func()
				for range tc.instances {
					router, hurry := r.serve(tc.from, &seen, tc.opts...)
					routers, hurries = append(routers, router), append(hurries, hurry)
				}
				stop := r.keepPublishing(3000, time.Millisecond)
				r.options.Progress = func(p migrate.Progress) {
					for _, router := range routers {
						if p.Step == "making the new queue" {
							rt.Eventually(r.T, "health says why the route waits", func() bool {
								route := router.Health().Routes[0]
								return route.State == warren.RouteStandby && strings.Contains(route.Waiting, "being migrated")
							})
						}
					}
				}
				r.migrate(tc.to)
				published := stop()
				for _, hurry := range hurries {
					hurry()
				}
				if repeats := seen.await(r, published); repeats > 0 {
					r.Errorf("%d orders were handled twice", repeats)
				}
				rt.AwaitDepth(r.T, r, "billing", 0)
				r.isTidy(tc.to)
			})
		})
	}
}

func TestKilledAtEachStepUnderAPublisherAndARouter(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(3000)
		var seen ledger
		_, hurry := r.serve(classic, &seen)
		stop := r.keepPublishing(3000, 10*time.Millisecond)
		kills := r.killAtEachStep(func(b broker.Broker) error {
			_, err := migrate.Run(r.Context(), b, quorum, r.options)
			return err
		})
		if kills < 40 {
			r.Errorf("it was killed only %d times", kills)
		}
		published := stop()
		hurry()
		seen.await(r, published)
		r.isTidy(quorum)
	})
}

func TestARouterThatStartsMeanwhileWaits(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		r.fill(100)
		var seen ledger
		r.options.Progress = func(p migrate.Progress) {
			if p.Step == "making the new queue" {
				_, hurry := r.serve(classic, &seen)
				hurry()
			}
		}
		r.migrate(quorum)
		seen.await(r, 100)
		r.isTidy(quorum)
	})
}

func TestRoutersMakeRoomInAQueueThatFills(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		var seen ledger
		_, hurry := r.serve(classic, &seen)
		hurry()
		r.options.Progress = func(p migrate.Progress) {
			if p.Step == "making the new queue" {
				r.fill(300)
			}
		}
		bounded := shop(topology.Queue{Type: topology.Classic, MaxLength: 50})
		r.migrate(bounded)
		seen.await(r, 300)
		r.isTidy(bounded)
	})
}

func TestAPartitionedQueue(t *testing.T) {
	onBoth(t, func(r rig) {
		partitioned := func(q topology.Queue) topology.Config {
			q.Partitions = 3
			return shop(q)
		}
		first := partitioned(topology.Queue{Type: topology.Classic})
		r.declare(first)
		r.fill(300)
		var seen ledger
		stopping, beginStop := context.WithCancel(r.Context())
		defer beginStop()
		router := warren.NewRouter(r.connect(), first, warren.Logger(rt.Logger(r.T)))
		router.HandleFunc("billing", func(_ context.Context, m *warren.Message) error {
			<-stopping.Done()
			time.Sleep(100 * time.Millisecond)
			seen.add(m)
			return nil
		}, inOneLine)
		stop := rt.Run(r.T, router)

		// A change that leaves the partitions as they are needs no stop.
		r.migrate(partitioned(topology.Queue{Type: topology.Classic, TTL: time.Hour}))
		_, err := migrate.Run(r.Context(), r.Broker, partitioned(topology.Queue{}), r.options)
		r.refused(err, "stop all of its instances")
		_, err = r.retire("")
		r.refused(err, "stop its consumers")
		beginStop()
		r.must(stop())

		r.declare(topology.Config{Queues: map[string]topology.Queue{"invoices": {Delays: new(false)}}})
		kept, err := r.retire("")
		r.must(err)
		if own := kept.Queues[0]; own.Deleted || own.Messages != 300-seen.next {
			r.Fatalf("with %d handled, got %+v", seen.next, kept)
		}
		_, err = r.retire("invoices")
		r.must(err)
		for _, m := range rt.Take(r.T, r, "invoices", 300-seen.next) {
			m.Queue = "billing"
			seen.add(m)
		}
		seen.await(r, 300)
		r.gone("billing", "billing.warren-part-0", "billing.warren-part-2", "billing.warren-parts")

		// Partitions that are empty and unused are made again.
		r.declare(first)
		r.fill(10)
		r.migrate(partitioned(topology.Queue{}))
		r.holds("billing", 10)
		r.isTidy(partitioned(topology.Queue{}), topology.BindingSpec{Exchange: "warren.dlx", Queue: "invoices.dlq", RoutingKey: "invoices.dlq"})
	})
}

func TestCompetingRoutersGetEveryMessage(t *testing.T) {
	onBoth(t, func(r rig) {
		r.declare(classic)
		var handled atomic.Int64
		for range 3 {
			router := warren.NewRouter(r.connect(), classic, warren.Logger(rt.Logger(r.T)))
			router.HandleFunc("billing", func(context.Context, *warren.Message) error { handled.Add(1); return nil })
			rt.Run(r.T, router)
		}
		stop := r.keepPublishing(0, time.Millisecond)
		late := r.migrate(quorum)[0].Late
		published := int64(stop())
		rt.Eventually(r.T, "all are handled", func() bool { return handled.Load() >= published })
		rt.AwaitDepth(r.T, r, "billing", 0)
		// The first router to resume may handle late messages that another then gets again.
		if repeats := handled.Load() - published; repeats > int64(late) {
			r.Errorf("%d were handled twice, and %d were late", repeats, late)
		}
		rt.Eventually(r.T, "the late messages are gone", func() bool { return r.InspectExchange(r.Context(), "warren.migrating") != nil })
		r.isTidy(quorum)
	})
}

func TestARouterFetchesItsStrandedRetriesAndChangesNoOthers(t *testing.T) {
	t.Parallel()
	r := onRabbitMQ(t)
	r.withRetry(5 * time.Second)
	r.must(r.Publish(t.Context(), &broker.Message{RoutingKey: "invoices", ID: "another service's", Delay: 5 * time.Second}))
	for _, queue := range []string{"billing", "invoices"} {
		r.must(r.DeleteQueue(t.Context(), "warren.delay.to."+queue))
	}
	rt.AwaitDepth(t, r, topology.Unclaimed, 2)

	b := rt.Dial(t, r.vhost.URL, broker.Use(func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			t.Errorf("the service's middleware got %q", msgs[0].ID)
			return next.Publish(ctx, msgs...)
		})
	}))
	router, handled := warren.NewRouter(b, shop(topology.Queue{Delays: new(true)}), warren.Logger(rt.Logger(t))), make(chan broker.Message, 1)
	router.HandleFunc("billing", func(_ context.Context, m *warren.Message) error { handled <- *m; return nil })
	rt.Run(t, router)
	m := rt.Receive(t, handled)
	r.isTheRetry(&m)
	if left := rt.Take(t, r, topology.Unclaimed, 1)[0]; left.ID != "another service's" {
		t.Errorf("got %+v", left)
	}
}
