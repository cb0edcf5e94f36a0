package deadletter_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// The client can read a header that is nested this deep, though Publish refuses
// it, and no deeper.
const readableDepth = 32

// addNested fills an empty queue as another client would, with a letter for each
// depth. Their ids count up to -1.
func (x *fixture) addNested(depths ...int) {
	x.t.Helper()
	ch := rabbittest.Plain(x.t, rabbittest.URL(x.t))
	for i, depth := range depths {
		var v any = "core"
		for range depth {
			v = []any{v}
		}
		must(x.t, ch.Publish("", x.Name, true, false, amqp.Publishing{
			MessageId: strconv.Itoa(i - len(depths)), Headers: amqp.Table{broker.HeaderOriginalQueue: x.work, "nested": v},
		}))
	}
	rabbittest.AwaitDepth(x.t, x.Broker, x.Name, len(depths))
}

func TestUnreadableLetterStaysInADryRunToo(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.addNested(readableDepth + 1)
	x.fill(2)
	for _, dry := range []bool{true, false} {
		report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{DryRun: dry})
		if err != nil || report.Replayed != 2 || !strings.Contains(fmt.Sprint(report.Stayed), "headers cannot be read") {
			t.Errorf("dry run %v: got %+v, %v", dry, report, err)
		}
	}
	x.holds([]int{-1})
	x.received([]int{0, 1})
}

func TestCommandGetsPastLettersThatCannotMove(t *testing.T) {
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			x := newFixture(t, topology.Queue{Type: kind})
			send := x.serve(rabbittest.Name(t), topology.Requeue{})
			x.addNested(readableDepth+1, readableDepth)
			x.fill(5)
			send(x.command(1))
			send(x.command(2))
			x.received([]int{0, 1, 2})
			x.holds([]int{-2, -1, 3, 4})
		})
	}
}
