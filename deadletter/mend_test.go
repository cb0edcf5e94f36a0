package deadletter_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestReplayToAnotherQueue(t *testing.T) {
	x, other := newFixture(t, topology.Queue{}), newFixture(t, topology.Queue{})
	x.add(x.letter(0, "timeout"), &broker.Message{RoutingKey: x.Name, ID: "1"})
	for _, to := range []string{x.Name, rabbittest.Name(t)} {
		if report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{To: to}); err == nil || report.Replayed > 0 {
			t.Errorf("to %s: got %+v, %v", to, report, err)
		}
	}
	if report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{To: other.work}); err != nil || report.Replayed != 2 {
		t.Fatalf("got %+v, %v", report, err)
	}
	got := rabbittest.Take(t, x.Broker, other.work, 2)
	if got[0].Exchange != "orders" || got[0].RoutingKey != "order.new" || got[1].RoutingKey != other.work || len(got[0].Headers)+len(got[1].Headers) > 0 {
		t.Errorf("got %+v and %+v", got[0], got[1])
	}
	x.holds(nil)
	x.received(nil)
}

func TestEditedLetterLeavesOnlyOnceItsCopyIsConfirmed(t *testing.T) {
	x, bystander := newFixture(t, topology.Queue{}), newFixture(t, topology.Queue{})
	x.fill(3)
	original := x.letters(deadletter.Filter{})[0].Ref()
	report, err := x.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{Edit: func(m *broker.Message) error {
		m.Body, m.Headers["CC"] = []byte("mended"), []any{bystander.work}
		switch m.ID {
		case "1":
			m.Type = strings.Repeat("too long", 100)
		case "2":
			return errors.New("beyond repair")
		}
		return nil
	}})
	if err != nil || report.Replayed != 1 || len(report.Stayed) != 2 || report.Stayed["it could not be edited: beyond repair"] != 1 {
		t.Fatalf("got %+v, %v", report, err)
	}
	if m := rabbittest.Take(t, x.Broker, x.work, 1)[0]; string(m.Body) != "mended" || m.Headers[deadletter.HeaderEdited] != original {
		t.Errorf("got %+v", m)
	}
	sameIDs(t, x.ids(deadletter.Filter{Search: "body"}), []int{1, 2})
	bystander.received(nil)
}

func TestAnOutageSaysHowManyMayBeInBothQueues(t *testing.T) {
	for _, cutAt := range []int{1, 16, 100, 900} {
		synctest.Test(t, func(t *testing.T) {
			const n = 2000
			b := memory.New()
			defer b.Close()
			x, removed := fixtureOn(t, b, "work", topology.Queue{}), 0
			x.fill(n)
			q := x.Queue
			q.Removed = func(*deadletter.Letter) {
				if removed++; removed == cutAt {
					b.Disconnect(time.Second)
				}
			}
			report, err := q.Replay(t.Context(), deadletter.Filter{}, deadletter.ReplayOptions{})
			if err == nil || !strings.Contains(err.Error(), "the connection to the broker was lost") {
				t.Fatalf("got %+v, %v", report, err)
			}
			twice := len(x.ids(deadletter.Filter{})) + report.Replayed - n
			if twice > report.Unsure || report.Unsure > 1000 || cutAt != 16 && twice == 0 {
				t.Errorf("cut at %d: %d letters are in both queues, and the report is %+v", cutAt, twice, report)
			}
		})
	}
}
