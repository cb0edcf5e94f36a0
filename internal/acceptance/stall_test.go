package acceptance

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestResumeBesideASlowHandler(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		job, in := newSlowJob(), g.instance()
		in.Handle(g.queue, job, warren.Concurrency(8))
		in.start()
		g.send("slow")
		rt.Receive(t, job.began)

		rt.Must(t, in.Pause(g.queue))
		g.send(routetest.Numbers(100)...)
		routetest.Equal(t, job.All())
		rt.Must(t, in.Resume(g.queue))
		routetest.Same(t, job.Await(t, 100), routetest.Numbers(100)...)

		close(job.finish)
		job.Await(t, 101)
		in.stopCleanly()
		if g.left(0, 0); len(job.began) > 0 {
			t.Error("the slow job began again")
		}
	})
}

func TestOftenReturnedMessageBesideASlowHandler(t *testing.T) {
	g := newRig(t, topology.Queue{})
	g.send("returned")
	var holder broker.Consumer
	for range 5 {
		if holder != nil {
			rt.Must(t, holder.Close(t.Context()))
		}
		delivered := make(chan *broker.Delivery, 1)
		var err error
		holder, err = g.Consume(t.Context(), g.queue, 1, func(d *broker.Delivery) { delivered <- d })
		rt.Must(t, err)
		rt.Receive(t, delivered)
	}
	job, in := newSlowJob(), g.instance()
	in.Handle(g.queue, job, warren.Concurrency(8))
	in.start()
	g.send("slow")
	rt.Receive(t, job.began)

	rt.Must(t, holder.Close(t.Context()))
	rt.Eventually(t, "it arrives with five returns", func() bool { return in.returns() == 5 })
	g.send(routetest.Numbers(100)...)
	rt.Eventually(t, "the others go on, or health and the log say why not", func() bool {
		return len(job.All()) >= 100 || in.route().Waiting != "" && len(in.log.All()) > 0
	})
	close(job.finish)
	routetest.Same(t, job.Await(t, 102), append(routetest.Numbers(100), "slow", "returned")...)
}

func TestHundredBadMessagesDoNotHoldTheBreakerOpen(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		const cooldown = time.Second // a fifth of the default
		for _, n := range routetest.Numbers(100) {
			g.send("bad" + n)
		}
		g.send(routetest.Numbers(100)...)
		var good routetest.Log
		in := g.instance()
		in.Use(middleware.Standard()...)
		in.Use(middleware.Breaker(middleware.BreakerPolicy{Cooldown: cooldown}))
		in.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
			if m.Body[0] == 'b' {
				return errDeclined
			}
			return good.Handle(ctx, m)
		})
		in.start()
		// One probe for each bad message would take longer than the test waits.
		routetest.Same(t, good.Await(t, 100), routetest.Numbers(100)...)
	})
}

func TestBlockedKeyOrUnpackFunctionDoesNotStopReconnection(t *testing.T) {
	t.Parallel()
	vhost := rt.NewVHost(t)
	user, url := vhost.User(".*", ".*", ".*")
	g := newRigAt(t, url, "free", topology.Queue{Delays: new(false)})
	config := g.config()
	config.Queues["keyed"], config.Queues["packed"] = g.spec, g.spec

	blocked, release := make(chan struct{}, 100), make(chan struct{})
	unblock := sync.OnceFunc(func() { close(release) })
	defer unblock()
	block := func() {
		blocked <- struct{}{}
		<-release
	}
	var handled routetest.Log
	conn := rt.Dial(t, url)
	r := warren.NewRouter(conn, config, warren.Logger(rt.Logger(t)))
	r.Handle("free", &handled)
	r.Handle("keyed", &handled, warren.OrderBy(func(*warren.Message) string { block(); return "" }))
	r.Handle("packed", &handled, warren.Unpack(func(*warren.Message) ([]*warren.Message, error) { block(); return nil, nil }))
	rt.Run(t, r)
	for _, queue := range []string{"keyed", "packed"} {
		rt.Must(t, g.Publish(t.Context(), &warren.Message{RoutingKey: queue, Body: []byte(queue)}))
		rt.Receive(t, blocked)
	}

	rt.Eventually(t, "the connection is replaced", func() bool {
		if conn.Status().Reconnects == 0 {
			vhost.Do(http.MethodDelete, "connections/username/"+user, nil)
			time.Sleep(time.Second) // the broker closes only the connections that it has listed
		}
		return conn.Status().Reconnects > 0 && conn.Status().Connected
	})
	rt.Must(t, rt.Dial(t, vhost.URL).Publish(t.Context(), &warren.Message{RoutingKey: "free", Body: []byte("free")}))
	routetest.Equal(t, handled.Await(t, 1), "free")
	unblock()
	rt.Eventually(t, "the blocked messages are handled", func() bool { return len(firstTimes(handled.All())) == 3 })
}

func TestContextEndsWhenTheHandlerReturns(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, 5} {
		t.Run(fmt.Sprint("batches of ", size), func(t *testing.T) {
			g, ended := newRig(t, topology.Queue{}), new(routetest.Log)
			watch := func(ctx context.Context, m *warren.Message) error {
				go func() {
					<-ctx.Done()
					ended.Add(string(m.Body))
				}()
				return nil
			}
			in := g.instance()
			if size == 0 {
				in.HandleFunc(g.queue, watch, warren.Concurrency(4))
			} else {
				in.HandleBatch(g.queue, warren.Batch{Size: size, Wait: time.Millisecond}, eachOf(watch))
			}
			in.start()
			g.send(routetest.Numbers(50)...)
			routetest.Same(t, ended.Await(t, 50), routetest.Numbers(50)...)
		})
	}
}

func live(r *warren.Router) bool {
	w := httptest.NewRecorder()
	r.HealthHandler().ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/live", nil))
	return w.Code == http.StatusOK
}

// This is about minutes and hours, so it runs on the fake clock.
func TestLivenessFailsOnlyWhenARestartWouldHelp(t *testing.T) {
	ignores := func(context.Context) { time.Sleep(2 * time.Hour) }
	obeys := func(ctx context.Context) { wait.Sleep(ctx, 2*time.Hour) }
	for name, c := range map[string]struct {
		work            func(context.Context)
		timeout, byHand bool
		outage          time.Duration
		wantLive        bool
	}{
		"a long job":                      {work: ignores, wantLive: true},
		"a long outage":                   {work: obeys, outage: 90 * time.Minute, wantLive: true},
		"ignores a lost channel":          {work: ignores, outage: time.Second},
		"ignores its timeout":             {work: ignores, timeout: true},
		"ignores a timeout that wraps it": {work: ignores, byHand: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := routetest.Memory(t, topology.Queue{})
				r := g.Router()
				if c.timeout {
					r.Use(middleware.Timeout(time.Second))
				}
				var called atomic.Bool
				var h warren.Handler = warren.HandlerFunc(func(ctx context.Context, _ *warren.Message) error {
					if !called.Swap(true) {
						c.work(ctx)
					}
					return nil
				})
				if c.byHand {
					h = middleware.Timeout(time.Second)(h)
				}
				r.Handle(g.Queue, h)
				rt.Run(t, r)
				g.Send("a", "b")
				if time.Sleep(time.Second); c.outage > 0 {
					g.Broker.(*memory.Broker).Disconnect(c.outage)
				}
				if time.Sleep(15 * time.Minute); live(r) != c.wantLive {
					t.Errorf("live is %v; health: %+v", !c.wantLive, r.Health())
				}
				if time.Sleep(2 * time.Hour); !live(r) {
					t.Error("it is not live though the handler has returned")
				}
			})
		})
	}
}
