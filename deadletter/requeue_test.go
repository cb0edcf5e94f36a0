package deadletter_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// logLines passes on what is logged of requeue commands.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "requeue command") {
		select {
		case l <- string(p):
		default:
		}
	}
	return len(p), nil
}

// serve mounts the command. The function it returns sends one and returns what was logged of it.
func (x *fixture) serve(name string, c topology.Requeue) func(body string) string {
	c.Exchange.Name, c.Queue, c.RoutingKey = name, topology.Queue{Name: name, Delays: new(false)}, "requeue"
	x.config.Requeue = c
	logged := make(logLines, 16)
	r := warren.NewRouter(x.Broker, x.config, warren.Logger(slog.New(slog.NewTextHandler(logged, nil))))
	r.Use(middleware.Standard()...)
	deadletter.Mount(r)
	rabbittest.Run(x.t, r)
	return func(body string) string {
		x.add(&broker.Message{Exchange: name, RoutingKey: "requeue", Body: []byte(body)})
		return rabbittest.Receive(x.t, logged)
	}
}

func (x *fixture) command(count int) string {
	return fmt.Sprintf(`{"deadLetterQueue":%q,"messageCount":%d,"reQueuePolicy":null}`, x.Name, count)
}

func TestRequeueCounts(t *testing.T) {
	eachKind(t, func(t *testing.T, x *fixture) {
		send := x.serve(rabbittest.Name(t), topology.Requeue{})
		x.fill(10)
		send(x.command(3))
		x.holds(span(3, 10))
		send(x.command(0))
		send(fmt.Sprintf(`{"deadLetterQueue":%q}`, x.Name))
		x.holds(span(5, 10))
		send(x.command(-1))
		x.holds(nil)
		for i, m := range rabbittest.Take(t, x.Broker, x.work, 10) {
			if m.ID != fmt.Sprint(i) || m.Headers[deadletter.HeaderRequeueCount] != int32(1) {
				t.Errorf("message %d is %+v", i, m)
			}
		}
	})
}

func TestLettersOverTheThresholdStay(t *testing.T) {
	x := newFixture(t, topology.Queue{DeliveryLimit: 2}) // which they must not wear down
	x.AcceptRisk = true
	send := x.serve(rabbittest.Name(t), topology.Requeue{Threshold: 2})
	for i, requeues := range []any{int32(2), int64(1), int32(0)} {
		m := x.letter(i, "timeout")
		m.Headers[deadletter.HeaderRequeueCount] = requeues
		x.add(m)
	}
	if logged := send(x.command(2)); !strings.Contains(logged, "requeued=1") || !strings.Contains(logged, "threshold of 2") {
		t.Errorf("logged %s", logged)
	}
	x.holds([]int{2, 0})
	if m := rabbittest.Take(t, x.Broker, x.work, 1)[0]; m.Headers[deadletter.HeaderRequeueCount] != int32(2) {
		t.Errorf("got %+v", m)
	}
	for range 5 {
		send(x.command(-1))
	}
	if got := x.letters(deadletter.Filter{}); len(got) != 1 || got[0].Cause != "timeout" || got[0].Origin.Queue != x.work {
		t.Fatalf("got %+v", got)
	}
	x.replay(deadletter.Filter{}, 1) // a person may still send it
}

func TestLettersThatKeepTheHeadByPriorityDoNotUseUpTheCount(t *testing.T) {
	x := newFixture(t, topology.Queue{Type: topology.Classic, MaxPriority: 9})
	send := x.serve(rabbittest.Name(t), topology.Requeue{})
	x.fill(5)
	for id := 5; id < 8; id++ {
		m := x.letter(id, "timeout")
		m.Priority, m.Headers[deadletter.HeaderRequeueCount] = 9, int32(3)
		x.add(m)
	}
	send(x.command(2))
	send(x.command(2))
	x.received(span(0, 4))
	x.holds([]int{5, 6, 7, 4})
}

func TestACountedCommandMovesNoMoreLettersForTheirPriority(t *testing.T) {
	for kind, want := range map[topology.QueueType][]int{topology.Quorum: {1, 2, 0}, topology.Classic: {0, 1, 2}} {
		x := newFixture(t, topology.Queue{Type: kind})
		send := x.serve(rabbittest.Name(t), topology.Requeue{})
		for id := range 3 {
			m := x.letter(id, "timeout")
			m.Priority, m.Headers[deadletter.HeaderRequeueCount] = 1, int32(3)
			x.add(m)
		}
		if logged := send(x.command(1)); !strings.Contains(logged, "threshold of 3") {
			t.Errorf("%s: logged %s", kind, logged)
		}
		x.holds(want)
	}
}

func TestBadCommandsMoveNothing(t *testing.T) {
	x := inMemory(t)
	foreign := fixtureOn(t, x.Broker, "foreign", topology.Queue{})
	send := x.serve("requeue", topology.Requeue{})
	x.fill(1)
	foreign.fill(1)
	for _, body := range []string{
		"", "{", "null", "{}", foreign.command(1), `{"deadLetterQueue":"work"}`, `{"deadLetterQueue":"work.dlq","messageCount":1.5}`,
	} {
		if logged := send(body); !strings.Contains(logged, "discarded") {
			t.Errorf("%s: logged %s", body, logged)
		}
	}
	x.holds([]int{0})
	foreign.holds([]int{0})
}

func TestCommandWaitsOnAnEmptyQueue(t *testing.T) {
	x := inMemory(t)
	x.serve("requeue", topology.Requeue{Timeout: rabbittest.Patience})
	x.add(&broker.Message{RoutingKey: "requeue", Body: []byte(x.command(1))})
	rabbittest.AwaitDepth(t, x.Broker, "requeue", 0)
	x.fill(1)
	rabbittest.AwaitDepth(t, x.Broker, x.work, 1)

	y := inMemory(t)
	if logged := y.serve("requeue", topology.Requeue{Timeout: time.Millisecond})(y.command(1)); !strings.Contains(logged, "requeued=0") {
		t.Errorf("logged %s", logged)
	}
}

func TestSchedule(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.fill(4)
	x.serve(rabbittest.Name(t), topology.Requeue{Cron: "* * * * * ?", MessageCount: 2})
	rabbittest.AwaitDepth(t, x.Broker, x.work, 4)
	x.holds(nil)
}

func TestWiring(t *testing.T) {
	for cron, want := range map[string]string{"": "deadletter.Mount", "* * * * *": "six fields", "0 0 0 30 2 *": "no such day"} {
		r := warren.NewRouter(inMemory(t).Broker, topology.Config{Requeue: topology.Requeue{
			Exchange: topology.Exchange{Name: "e"}, Queue: topology.Queue{Name: "q"}, RoutingKey: "k", Cron: cron,
		}})
		if cron != "" {
			deadletter.Mount(r)
		}
		if err := r.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("cron %q: got %v, want %q", cron, err, want)
		}
	}
	for _, cron := range []string{"0 0/2 * * * ?", "0 0 9 * * MON-FRI", "0 0 0 * * 7", "0 0 0 L * *", "@hourly", "-"} {
		inMemory(t).serve("requeue", topology.Requeue{Cron: cron})
	}
	x := inMemory(t)
	r := warren.NewRouter(x.Broker, x.config, warren.Logger(rabbittest.Logger(t)))
	deadletter.Mount(r) // with nothing configured
	rabbittest.Run(t, r)
}
