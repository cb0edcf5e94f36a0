package console_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

func TestAConfirmedChangeIsToTheLettersShownAndOnlyOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, x *fixture) {
		x.fail(0, 60, "timeout")
		x.look()
		shown := x.find().Subject
		id := x.propose("discard", shown)
		_, err := x.dlq.Replay(x.ctx, deadletter.Filter{Limit: 30}, deadletter.ReplayOptions{})
		must(t, err)
		x.fail(100, 25, "a new cause")
		x.look() // as another viewer might

		var repeats sync.WaitGroup
		for range 3 {
			repeats.Go(func() { x.confirm(id, nil) })
		}
		repeats.Wait()
		x.ends(id, "Discarded 30 of 60 letters.", "30 had already left")
		x.confirm(id, nil)
		x.awaitQueue(func(q consoleclient.Queue) bool { return !q.Look.EndedAt.IsZero() })
		_, err = x.Propose(x.ctx, "discard", shown)
		x.refused(err, "read again")
		if left := x.find(); left.Selected != 25 || left.Groups[0].Cause != "a new cause" {
			t.Errorf("got %+v", left)
		}
		x.depth(x.Queue, 25)
	})
}

// startSlowReplay replays every twentieth of 1,000 letters, and returns when some have gone.
func (x *fixture) startSlowReplay() (id string) {
	x.t.Helper()
	x.fail(0, 1000, "timeout", func(id int, m *broker.Message) { m.Type = fmt.Sprint("kind", id%20, ".") })
	x.look()
	id = x.confirm(x.propose("replay", x.find("search", "kind0.").Subject), fields{"rate": 2})
	if task := x.awaitTask(id, func(task consoleclient.Task) bool { return task.Done >= 2 }); task.Chosen != 50 || task.Done >= 50 {
		x.t.Fatalf("got %+v, want a part of 50", task)
	}
	return id
}

func TestStoppingSaysHowManyWent(t *testing.T) {
	onBoth(t, func(t *testing.T, x *fixture) {
		id := x.startSlowReplay()
		x.awaitQueue(func(q consoleclient.Queue) bool {
			if q.Messages != q.Snapshot.Letters || q.Messages < 950 {
				t.Errorf("during the replay the depth is %d, and %d letters are listed", q.Messages, q.Snapshot.Letters)
			}
			return true
		})
		must(t, x.Post(x.ctx, nil, "tasks/"+id+"/stop", nil))
		done := x.ends(id).Done
		x.ends(id, fmt.Sprintf("Replayed %d of 50 letters. It was stopped.", done))
		x.depth("work", done)
		x.depth(x.Queue, 1000-done)
	})
}

func TestCloseStopsTasksAndGivesLettersBack(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.startSlowReplay()
		must(t, x.console.Close())
		sent, _ := x.b.InspectQueue(x.ctx, "work")
		if left, _ := x.b.InspectQueue(x.ctx, x.Queue); sent.Messages >= 50 || sent.Messages+left.Messages != 1000 {
			t.Errorf("%d were sent and %d are left", sent.Messages, left.Messages)
		}
		x.refused(x.StartLook(x.ctx), "shutting down")
	})
}

func TestALostConnectionIsSaidInPlainWords(t *testing.T) {
	check := func(x *fixture, id string) {
		task := x.ends(id, " of 50 letters.", "onnection to the broker was lost", "may now be in both queues")
		if text := strings.Join(task.Outcome, " "); strings.Contains(text, "Exception") || strings.Contains(text, "context") {
			x.t.Errorf("the outcome is %q", text)
		}
	}
	inMemory(t, func(_ *testing.T, x *fixture) {
		id := x.startSlowReplay()
		x.b.(*memory.Broker).Disconnect(time.Minute)
		check(x, id)
		x.awaitQueue(func(q consoleclient.Queue) bool { return strings.Contains(q.Look.Delay, "Waiting for the connection") })
		x.awaitQueue(func(q consoleclient.Queue) bool { return q.Look.State == "done" && q.Snapshot.Letters == q.Messages })
	})

	v := rabbittest.NewVHost(t)
	user, url := v.User(".*", ".*", ".*")
	x := newFixture(t, rabbittest.Dial(t, url))
	id := x.startSlowReplay()
	v.Do(http.MethodDelete, "connections/username/"+user, nil)
	check(x, id)
}

// alarmed is a broker that has run out of memory.
type alarmed struct{ broker.Broker }

func (a alarmed) Status() broker.Status {
	status := a.Broker.Status()
	status.Blocked = "low on memory"
	return status
}

func (alarmed) Publish(ctx context.Context, _ ...*broker.Message) error {
	<-ctx.Done()
	return fmt.Errorf("%w: %w", broker.ErrBlocked, ctx.Err())
}

func TestAnAlarmIsSaidInPlainWords(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(0, 3, "timeout")
		x = newFixture(t, alarmed{x.b})
		x.look()
		id := x.confirm(x.propose("replay", x.find().Subject), nil)
		x.awaitTask(id, func(task consoleclient.Task) bool { return strings.Contains(task.Delay, "alarm (low on memory)") })
		x.ends(id, "Replayed 0 of 3 letters.", "The broker has an alarm (low on memory) and takes no messages")
		x.depth(x.Queue, 3)
	})
}

func TestWhileSomeoneElseReads(t *testing.T) {
	onBoth(t, func(t *testing.T, x *fixture) {
		x.fail(0, 300, "timeout")
		x.look()
		var id string
		must(t, x.dlq.Browse(x.ctx, deadletter.Filter{Limit: 1}, func(*deadletter.Letter) error {
			if q := x.awaitQueue(func(q consoleclient.Queue) bool { return q.Depth == "kept" }); q.Messages != 300 || q.Snapshot.Arrived != 0 {
				t.Errorf("got %+v", q)
			}
			newFixture(t, x.b).awaitQueue(func(q consoleclient.Queue) bool { return q.Depth == "atLeast" })
			id = x.confirm(x.propose("replay", x.find().Subject), nil)
			x.awaitTask(id, func(task consoleclient.Task) bool { return strings.Contains(task.Delay, "someone else") })
			return nil
		}))
		x.ends(id, "Replayed 300 letters.")
	})
}

func TestReplayStaysWithinTheTopology(t *testing.T) {
	inMemory(t, func(_ *testing.T, x *fixture) {
		x.fail(0, 2, "timeout", func(_ int, m *broker.Message) { m.Headers = nil })
		x.look()
		id := x.propose("replay", x.find().Subject)
		for _, to := range []string{"elsewhere", "other.dlq"} {
			x.refused(x.Post(x.ctx, nil, "tasks/"+id+"/start", fields{"to": to}), "not one of this console's work queues")
		}
		x.ends(x.confirm(id, fields{"to": "other"}), "Replayed 2 letters to other.")
		x.depth("other", 2)
	})
}

func TestATaskRidesOutAnAlarmAndCountsAfterACrash(t *testing.T) {
	rabbittest.URL(t) // skips where there is no RabbitMQ
	node := rabbittest.Node(t, &servers.RabbitMQ{})
	x := newFixture(t, rabbittest.Dial(t, node.URL()))
	setMemoryLimit := func(args ...string) {
		_, err := node.Ctl(x.ctx, append([]string{"set_vm_memory_high_watermark"}, args...)...)
		must(t, err)
	}
	x.fail(0, 1000, "timeout")
	x.look()
	id := x.confirm(x.propose("replay", x.find().Subject), fields{"rate": 5})
	setMemoryLimit("absolute", "1MB")
	held := x.awaitTask(id, func(task consoleclient.Task) bool { return strings.Contains(task.Delay, "alarm (low on memory)") })
	setMemoryLimit("0.6")
	x.awaitTask(id, func(task consoleclient.Task) bool { return task.Delay == "" && task.Done > held.Done+2 })

	node.Stop(syscall.SIGKILL)
	task := x.ends(id, " of 1,000 letters.", "onnection to the broker was lost", "may now be in both queues")
	if got := x.find().Selected; got != 1000-task.Done {
		t.Errorf("during the outage %d letters are listed, after %d were sent", got, task.Done)
	}
}
