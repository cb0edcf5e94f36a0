package console_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var must = rabbittest.Must

type fields = map[string]any

// fixture is a console that is open on work.dlq.
type fixture struct {
	consoleclient.Client
	t       *testing.T
	ctx     context.Context
	b       broker.Broker
	console *console.Console
	dlq     deadletter.Queue // as someone else uses it
}

func newFixture(t *testing.T, b broker.Broker, opts ...console.Option) *fixture {
	t.Helper()
	plan, err := topology.Config{DefaultQueue: topology.Queue{Delays: new(false)}, Queues: map[string]topology.Queue{"work": {}, "other": {}}}.Resolve()
	must(t, err)
	must(t, plan.Declare(t.Context(), b))
	c := console.New(b, plan, append([]console.Option{console.Logger(rabbittest.Logger(t))}, opts...)...)
	t.Cleanup(func() { _ = c.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 3*rabbittest.Patience)
	t.Cleanup(cancel)
	return &fixture{consoleclient.Client{Console: c, Queue: "work.dlq"}, t, ctx, b, c, deadletter.Queue{Broker: b, Name: "work.dlq"}}
}

func newMemory(t *testing.T) *memory.Broker {
	b := memory.New()
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// inMemory runs a test on the memory broker and a fake clock.
func inMemory(t *testing.T, test func(*testing.T, *fixture), opts ...console.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, newMemory(t), opts...)) })
}

// onBoth runs a test in memory, and on RabbitMQ.
func onBoth(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("memory", func(t *testing.T) { inMemory(t, test) })
	t.Run("rabbitmq", func(t *testing.T) { test(t, newFixture(t, rabbittest.Dial(t, rabbittest.NewVHost(t).URL))) })
}

// fail adds n letters, with ids from first on.
func (x *fixture) fail(first, n int, cause string, edits ...func(id int, m *broker.Message)) {
	x.t.Helper()
	letters := make([]*broker.Message, n)
	for i := range letters {
		letters[i] = &broker.Message{RoutingKey: x.Queue, ID: fmt.Sprint(first + i), Body: fmt.Appendf(nil, `{"order":%d}`, first+i), Headers: fields{
			broker.HeaderOriginalQueue: "work", broker.HeaderException: cause,
		}}
		for _, edit := range edits {
			edit(first+i, letters[i])
		}
	}
	must(x.t, x.b.Publish(x.ctx, letters...))
}

func (x *fixture) look() { x.t.Helper(); must(x.t, x.Look(x.ctx)) }

func (x *fixture) find(params ...string) *consoleclient.Result {
	x.t.Helper()
	r, err := x.Find(x.ctx, params...)
	must(x.t, err)
	return r
}

func (x *fixture) propose(action string, subject fields) string {
	x.t.Helper()
	id, err := x.Propose(x.ctx, action, subject)
	must(x.t, err)
	return id
}

func (x *fixture) confirm(id string, choices fields) string {
	x.t.Helper()
	must(x.t, x.Post(x.ctx, nil, "tasks/"+id+"/start", choices))
	return id
}

func (x *fixture) awaitQueue(done func(consoleclient.Queue) bool) consoleclient.Queue {
	x.t.Helper()
	_, q, err := x.Await(x.ctx, func(_ consoleclient.Overview, q consoleclient.Queue) bool { return done(q) })
	must(x.t, err)
	return q
}

func (x *fixture) awaitTask(id string, done func(consoleclient.Task) bool) (found consoleclient.Task) {
	x.t.Helper()
	_, _, err := x.Await(x.ctx, func(o consoleclient.Overview, _ consoleclient.Queue) bool {
		for _, found = range o.Tasks {
			if found.ID == id {
				return done(found)
			}
		}
		return false
	})
	must(x.t, err)
	return found
}

// ends waits for a task to end, and checks that its outcome has each of want.
func (x *fixture) ends(id string, want ...string) consoleclient.Task {
	x.t.Helper()
	task := x.awaitTask(id, func(task consoleclient.Task) bool { return !task.EndedAt.IsZero() })
	for _, text := range want {
		if !strings.Contains(strings.Join(task.Outcome, " "), text) {
			x.t.Errorf("the outcome is %q, want %q in it", task.Outcome, text)
		}
	}
	return task
}

func (x *fixture) depth(queue string, n int) { x.t.Helper(); rabbittest.AwaitDepth(x.t, x.b, queue, n) }

func (x *fixture) refused(err error, want string) {
	x.t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		x.t.Errorf("got %v, want %q", err, want)
	}
}

func TestOnlyItsOwnPageChangesAnything(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(1, 2, "timeout")
		x.look()
		h := http.StripPrefix("/admin/", x.console)
		for _, c := range []struct {
			method  string
			headers map[string]string
			body    string
			status  int
		}{
			{http.MethodGet, nil, "{}", http.StatusNotFound},
			{http.MethodPost, map[string]string{"Sec-Fetch-Site": "cross-site", "X-Warren-Console": "1"}, "{}", http.StatusForbidden},
			{http.MethodPost, map[string]string{"Sec-Fetch-Site": "same-site"}, "{}", http.StatusForbidden},
			{http.MethodPost, map[string]string{"Origin": "http://other.test"}, "{}", http.StatusForbidden},
			{http.MethodPost, map[string]string{"Content-Type": "text/plain"}, "{}", http.StatusUnsupportedMediaType},
			{http.MethodPost, nil, `{"rat":1}`, http.StatusBadRequest},
			{http.MethodPost, nil, strings.Repeat(" ", 1<<24) + "{}", http.StatusBadRequest},
			{http.MethodPost, map[string]string{"Sec-Fetch-Site": "same-origin"}, "{}", http.StatusOK},
			// Plain HTTP, through a proxy that changes the host:
			{http.MethodPost, map[string]string{"Origin": "http://proxy.test", "X-Warren-Console": "1"}, "{}", http.StatusOK},
		} {
			shown := x.find()
			id := x.propose("discard", fields{"letter": shown.Letters[0].Ref})
			req, answer := httptest.NewRequest(c.method, "/admin/api/tasks/"+id+"/start", strings.NewReader(c.body)), httptest.NewRecorder()
			req.Header.Set("Content-Type", "application/json")
			for name, value := range c.headers {
				req.Header.Set(name, value)
			}
			h.ServeHTTP(answer, req)
			time.Sleep(time.Minute) // on the fake clock, so that any task has ended
			if changed := x.find().Selected != shown.Selected; answer.Code != c.status || changed != (c.status == http.StatusOK) {
				t.Errorf("%s with %v and %.20q: status %d, changed is %v", c.method, c.headers, c.body, answer.Code, changed)
			}
		}
		x.refused(x.Post(x.ctx, nil, "looks", fields{"queue": "work"}), "not one of this console's dead-letter queues")
	})
}

func TestReadOnly(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(1, 2, "timeout")
		x.look()
		for _, action := range []string{"replay", "discard"} {
			_, err := x.Propose(x.ctx, action, x.find().Subject)
			x.refused(err, "read-only")
		}
		x.refused(x.Post(x.ctx, nil, "looks", fields{"queue": x.Queue, "acceptRisk": true}), "read-only")
		x.depth(x.Queue, 2)
	}, console.ReadOnly())
}

func TestEachChangeIsLoggedWithWhoMadeIt(t *testing.T) {
	var log strings.Builder
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(10, 12, "timeout")
		x.look()
		if task := x.ends(x.confirm(x.propose("discard", x.find("search", `"order":2`).Subject), nil)); task.User != "ann" {
			t.Errorf("got %+v", task)
		}
		for _, want := range []string{`action=discard queue=work.dlq user=ann letters=2`, `search="\"order\":2"`, "state=done done=2"} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("want %s in\n%s", want, &log)
			}
		}
	}, console.User(func(*http.Request) string { return "ann" }), console.Logger(slog.New(slog.NewTextHandler(&log, nil))))
}
