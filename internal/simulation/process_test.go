package simulation

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
)

// process is one run of an instance, from its start to its stop or crash.
type process struct {
	release
	w          *world
	name       string
	connection *memory.Broker
	router     *warren.Router
	shutDown   context.CancelFunc
	alive      context.Context // ends when it crashes
	kill       context.CancelFunc

	// Guarded by world.mu.
	busy     int // handler calls
	pauses   int
	stopping bool
	cutOff   bool          // its crash has begun
	failed   bool          // Run returned an error
	downtime time.Duration // before the instance starts again
}

// supervise starts an instance again whenever it ends, as an orchestrator does.
func (w *world) supervise(ctx context.Context, instance int) {
	for downtime := w.Joins[instance]; wait.Sleep(ctx, downtime) && ctx.Err() == nil; {
		ctx, shutDown := context.WithCancel(ctx)
		p := &process{w: w, connection: w.broker.Connect(), shutDown: shutDown}
		p.alive, p.kill = context.WithCancel(context.Background())
		var doomed bool
		w.locked(func() {
			p.release, p.name = w.Releases[w.starts%len(w.Releases)], strconv.Itoa(instance)+"."+strconv.Itoa(w.starts)
			w.starts++
			if doomed = instance == 0 && w.loopsLeft > 0; doomed {
				w.loopsLeft--
			}
			p.router, w.running[instance] = p.newRouter(), p
			w.note("%s starts with %+v", p.name, p.release)
		})
		p.run(ctx, doomed)
		w.locked(func() { w.running[instance], downtime = nil, p.downtime })
	}
}

func (p *process) run(ctx context.Context, doomed bool) {
	var killer sync.WaitGroup
	defer killer.Wait()
	defer p.shutDown()
	if doomed {
		killer.Go(func() {
			select {
			case <-p.router.Ready():
				time.Sleep(loopLifetime)
				p.crash(loopLifetime)
			case <-ctx.Done():
			}
		})
	}
	err := p.router.Run(ctx)
	_ = p.connection.Close()
	p.w.locked(func() {
		p.w.note("%s ends: %v", p.name, err)
		// Run may fail only to say that it had nowhere to put a message that was acknowledged early.
		mayFail := ctx.Err() != nil && p.w.EarlyAck && p.w.hasEvent(disconnect, refuseCopies)
		if p.failed = err != nil; !p.cutOff && (p.failed && !mayFail || ctx.Err() == nil) {
			p.w.t.Errorf("run: %s returned %v", p.name, err)
			p.downtime = timeLimit
		}
	})
}

func (p *process) newRouter() *warren.Router {
	w, log := p.w, slog.DiscardHandler
	if testing.Verbose() {
		log = slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: withoutTime})
	}
	opts := []warren.Option{warren.Logger(slog.New(log).With("process", p.name))}
	if w.LimitMemory {
		opts = append(opts, warren.MemoryLimit(memoryLimit))
	}
	r := warren.NewRouter(refusingBroker{p.connection, w}, w.topology(), opts...)
	r.Use(middleware.Standard(middleware.RetryPolicy{InPlace: w.InPlace})...)
	switch w.Breaker {
	case plainBreaker:
		r.Use(middleware.Breaker(middleware.BreakerPolicy{}))
	case pingBreaker:
		r.Use(middleware.Breaker(middleware.BreakerPolicy{Ping: w.ping}))
	case noBreaker:
	}

	route := []warren.RouteOption{warren.Concurrency(p.Concurrency), warren.Prefetch(p.Prefetch)}
	if w.Ordered {
		route = append(route, warren.OrderBy(func(m *warren.Message) string { return strconv.Itoa(w.parse(m.Body).key) }))
	}
	if w.Packed {
		route = append(route, warren.Unpack(unpack))
	}
	if p.Batch > 0 {
		r.HandleBatch(queue, warren.Batch{Size: p.Batch, Wait: 100 * time.Millisecond}, p.handle, route...)
	} else {
		r.HandleFunc(queue, func(ctx context.Context, m *warren.Message) error { return p.handle(ctx, []*warren.Message{m}) }, route...)
	}
	return r
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}

func (p *process) pause(d time.Duration) {
	p.w.locked(func() { p.pauses++ })
	defer p.w.locked(func() { p.pauses-- })
	err := p.router.Pause(queue)
	time.Sleep(d)
	if err == nil {
		err = p.router.Resume(queue)
	}
	if err != nil {
		p.w.t.Errorf("pause: %v", err)
	}
}

func (p *process) stop(downtime time.Duration) {
	p.w.locked(func() { p.stopping, p.downtime = true, downtime })
	p.shutDown()
}

// crash cuts the process off from the broker before its router can react. What
// its goroutines do from then on is not recorded.
func (p *process) crash(downtime time.Duration) {
	p.w.locked(func() {
		p.w.note("%s crashes", p.name)
		p.cutOff, p.downtime = true, downtime
	})
	_ = p.connection.Close()
	p.kill()
	p.stop(downtime)
}

func (p *process) crashed() bool { return p.alive.Err() != nil }

// refusingBroker refuses what is published during a refuseCopies event, as full queues
// would. A lock's queue is never full.
type refusingBroker struct {
	broker.Broker
	w *world
}

func (b refusingBroker) Publish(ctx context.Context, msgs ...*broker.Message) error {
	var refusing bool
	if b.w.locked(func() { refusing = b.w.refusals > 0 && len(msgs) > 0 }); refusing && !strings.HasSuffix(msgs[0].RoutingKey, ".warren-lock") {
		return broker.ErrRefused
	}
	return b.Broker.Publish(ctx, msgs...)
}
