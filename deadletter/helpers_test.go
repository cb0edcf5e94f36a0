package deadletter_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var must = rabbittest.Must

// fixture is a work queue and its dead-letter queue.
type fixture struct {
	deadletter.Queue
	t      *testing.T
	work   string
	config topology.Config
}

// newFixture declares them on RabbitMQ, the latter from the template dlq.
func newFixture(t *testing.T, dlq topology.Queue) *fixture {
	t.Helper()
	return fixtureOn(t, rabbittest.Dial(t, rabbittest.URL(t)), rabbittest.Name(t), dlq)
}

func fixtureOn(t *testing.T, b broker.Broker, name string, dlq topology.Queue) *fixture {
	t.Helper()
	x := &fixture{Queue: deadletter.Queue{Broker: b, Name: name + ".dlq"}, t: t, work: name, config: topology.Config{
		Queues:     map[string]topology.Queue{name: {Delays: new(false)}},
		DeadLetter: topology.DeadLetter{Queue: dlq},
	}}
	must(t, topology.Declare(t.Context(), b, x.config))
	return x
}

// letter returns a dead letter as the router writes it.
func (x *fixture) letter(id int, cause string) *broker.Message {
	return &broker.Message{RoutingKey: x.Name, ID: strconv.Itoa(id), Body: fmt.Appendf(nil, "body %d", id), Headers: map[string]any{
		broker.HeaderOriginalQueue: x.work, broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.new",
		broker.HeaderException: cause, broker.HeaderFailedAttempts: 5,
	}}
}

// fill adds letters with the ids 0 to n-1. Every third was declined, and the rest timed out.
func (x *fixture) fill(n int) {
	x.t.Helper()
	letters := make([]*broker.Message, n)
	for i := range letters {
		if letters[i] = x.letter(i, "timeout"); i%3 == 0 {
			letters[i] = x.letter(i, fmt.Sprintf("order %d was declined", i))
		}
	}
	x.add(letters...)
}

func (x *fixture) add(letters ...*broker.Message) {
	x.t.Helper()
	must(x.t, x.Broker.Publish(x.t.Context(), letters...))
}

func (x *fixture) letters(f deadletter.Filter) (letters []*deadletter.Letter) {
	x.t.Helper()
	must(x.t, x.Browse(x.t.Context(), f, func(l *deadletter.Letter) error { letters = append(letters, l); return nil }))
	return letters
}

func (x *fixture) ids(f deadletter.Filter) (ids []int) {
	x.t.Helper()
	for _, l := range x.letters(f) {
		id, err := strconv.Atoi(l.ID)
		must(x.t, err)
		ids = append(ids, id)
	}
	return ids
}

// holds checks that the dead-letter queue has exactly these ids, in order.
func (x *fixture) holds(want []int) {
	x.t.Helper()
	sameIDs(x.t, x.ids(deadletter.Filter{}), want)
}

// received checks that the work queue has exactly these ids, in order.
func (x *fixture) received(want []int) {
	x.t.Helper()
	work := *x
	work.Name, work.AcceptRisk, work.Progress = x.work, true, nil
	work.holds(want)
}

func sameIDs(t *testing.T, got, want []int) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	t.Fatalf("got %d ids, want %d; from place %d they are %v, want %v", len(got), len(want), i, got[i:min(i+10, len(got))], want[i:min(i+10, len(want))])
}

// span returns the ids from first up to end that keep accepts.
func span(first, end int, keep ...func(int) bool) (ids []int) {
	for i := first; i < end; i++ {
		if len(keep) == 0 || keep[0](i) {
			ids = append(ids, i)
		}
	}
	return ids
}

func declined(id int) bool { return id%3 == 0 }
func timedOut(id int) bool { return id%3 != 0 }
