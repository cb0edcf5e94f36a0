package simulation

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

var (
	seeds    = flag.Uint64("seeds", 1000, "how many scenarios to run")
	patience = flag.Duration("patience", rabbittest.Patience, "how much real time one scenario may take")
)

func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			var running atomic.Pointer[world]
			// The fake clock stops for good if a goroutine spins or waits on a mutex.
			watchdog := time.AfterFunc(*patience, func() {
				debug.SetTraceback("all")
				panic(fmt.Sprintf("seed=%d has not finished after %v of real time\n%s", seed, *patience, running.Load().describe()))
			})
			defer watchdog.Stop()
			synctest.Test(t, func(t *testing.T) {
				running.Store(newWorld(t, draw(seed)))
				running.Load().run()
			})
		})
	}
}

const (
	queue = "work"

	// timeLimit is far more than any scenario needs.
	timeLimit = 2 * time.Hour
)

// world runs one scenario and records what happens in it.
type world struct {
	*scenario
	t      *testing.T
	broker *memory.Broker // the connection of the publisher and the observer
	start  time.Time

	mu        sync.Mutex // guards all below, and the processes' records
	running   []*process // by instance; nil while it is down
	starts    int
	loopsLeft int // crashes that the first instance has yet to suffer
	outages   int // of the dependency, under way
	refusals  int // periods under way in which the broker refuses the service's messages
	calls     []*call
	fates     []fate // by message id
	trace     []string
}

// fate is what has become of a message.
type fate struct {
	sent, called bool
	setbacks     int
	successes    int
	succeededIn  *call     // the first such call
	deadAt       time.Time // when it first reached the dead-letter queue
	ackedBy      []*process
	queued       bool // it was in the queue at the end
}

func (f *fate) dead() bool     { return !f.deadAt.IsZero() }
func (f *fate) resolved() bool { return f.successes > 0 || f.dead() }

// forfeited reports whether the message was acknowledged early by a process that
// then crashed or said that it had failed, which is the stated price of warren.Ack.
func (f *fate) forfeited() bool {
	return slices.ContainsFunc(f.ackedBy, func(p *process) bool { return p.crashed() || p.failed })
}

func newWorld(t *testing.T, s *scenario) *world {
	b := memory.NewVersion(s.Version)
	t.Cleanup(func() { _ = b.Close() })
	b.SetPolicy(memory.Policy{DeliveryLimit: s.PolicyLimit})
	return &world{scenario: s, t: t, broker: b, start: time.Now(), running: make([]*process, len(s.Joins)), fates: make([]fate, len(s.messages))}
}

func (w *world) topology() topology.Config {
	q := topology.Queue{Type: w.Type, SingleActiveConsumer: &w.SingleActive, Delays: new(!w.NoDelays), Partitions: w.Partitions}
	if w.Type == topology.Quorum || w.Version < memory.RabbitMQ43 {
		q.Arguments = topology.Arguments{"x-consumer-timeout": consumerTimeout.Milliseconds()}
	}
	return topology.Config{Queues: map[string]topology.Queue{queue: q}}
}

func (w *world) run() {
	defer func() {
		if w.t.Failed() {
			w.t.Log(w.describe())
		}
	}()
	rabbittest.Must(w.t, topology.Declare(w.t.Context(), w.broker, w.topology()))
	w.observe(queue+".dlq", func(id int, d *broker.Delivery) {
		w.note("dead letter %d: %v %v", id, d.Headers[broker.HeaderException], d.Headers["x-last-death-reason"])
		if f := &w.fates[id]; !f.dead() {
			f.deadAt = time.Now()
		}
	})

	ctx, shutDown := context.WithCancel(w.t.Context())
	var script, instances sync.WaitGroup
	scriptOver := make(chan struct{})
	script.Go(w.publish)
	for _, e := range w.events {
		script.Go(func() { w.play(ctx, e) })
	}
	for i := range w.Joins {
		instances.Go(func() { w.supervise(ctx, i) })
	}
	instances.Go(func() {
		script.Wait()
		close(scriptOver)
	})
	w.watch(scriptOver)
	shutDown()
	instances.Wait()

	w.observe(queue, func(id int, _ *broker.Delivery) { w.fates[id].queued = true })
	time.Sleep(time.Minute) // for retries that are on their way
	w.locked(w.checkRecord)
}

// observe consumes from a queue, and calls seen with the lock held for each message in it.
func (w *world) observe(queue string, seen func(id int, d *broker.Delivery)) {
	_, err := w.broker.Consume(w.t.Context(), queue, 10_000, func(d *broker.Delivery) {
		w.locked(func() {
			for part := range bytes.Lines(d.Body) {
				seen(w.parse(part).id, d)
			}
		})
	})
	rabbittest.Must(w.t, err)
}

// publish sends each message as a line that holds its id and padding.
func (w *world) publish() {
	for _, s := range w.sends {
		time.Sleep(time.Until(w.start.Add(s.at)))
		var body []byte
		w.locked(func() {
			for _, m := range s.parts {
				body = append(fmt.Appendf(body, "%d ", m.id), strings.Repeat("x", m.size)+"\n"...)
				w.fates[m.id].sent = true
			}
		})
		if err := w.broker.Publish(w.t.Context(), &warren.Message{RoutingKey: queue, Body: body}); err != nil {
			w.t.Error(err)
		}
	}
}

func (w *world) parse(line []byte) *message {
	digits, _, _ := bytes.Cut(line, []byte(" "))
	id, err := strconv.Atoi(string(digits))
	if err != nil {
		w.t.Errorf("a message that nobody sent: %.40q", line)
	}
	return w.messages[id]
}

func unpack(m *warren.Message) (parts []*warren.Message, err error) {
	if bytes.Count(m.Body, []byte("\n")) == 1 {
		return nil, nil
	}
	for line := range bytes.Lines(m.Body) {
		part := *m
		part.Body = line
		parts = append(parts, &part)
	}
	return parts, nil
}

// play makes an event happen, and returns when it is over.
func (w *world) play(ctx context.Context, e event) {
	time.Sleep(e.At)
	var p *process
	w.locked(func() {
		w.note("%s of instance %d for %v", e.Kind, e.Instance, e.Lasts)
		p = w.running[e.Instance]
	})
	during := func(count *int) {
		w.locked(func() { *count++ })
		wait.Sleep(ctx, e.Lasts)
		w.locked(func() { *count-- })
	}
	switch {
	case e.Kind == dependencyDown:
		during(&w.outages)
	case e.Kind == refuseCopies:
		during(&w.refusals)
	case e.Kind == crashLoop:
		w.locked(func() { w.loopsLeft = loopCrashes })
		if p != nil {
			p.crash(0)
		}
	case p == nil: // the instance is down
	case e.Kind == pause:
		p.pause(e.Lasts)
	case e.Kind == disconnect:
		p.connection.Disconnect(e.Lasts)
	case e.Kind == restart:
		p.stop(e.Lasts)
	case e.Kind == crash:
		p.crash(e.Lasts)
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// note adds a line to the trace. The caller holds the lock.
func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%10.3f ", time.Since(w.start).Seconds())+fmt.Sprintf(format, args...))
}

// Write adds a router's log line to the trace.
func (w *world) Write(line []byte) (int, error) {
	w.locked(func() { w.note("%s", bytes.TrimSpace(line)) })
	return len(line), nil
}

// describe returns the scenario and, under -v, the trace.
func (w *world) describe() string {
	text := fmt.Sprintf("setup: %+v\nevents: %+v", w.setup, w.events)
	if testing.Verbose() {
		w.locked(func() { text += "\ntrace:\n" + strings.Join(w.trace, "\n") })
	}
	return text
}
