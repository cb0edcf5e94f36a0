package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func inMemory(t *testing.T) *fixture {
	b := memory.New()
	t.Cleanup(func() { _ = b.Close() })
	return fixtureOn(t, b, "work", topology.Queue{})
}

func eachKind(t *testing.T, test func(*testing.T, *fixture)) {
	for name, dlq := range map[string]topology.Queue{"quorum": {}, "classic": {Type: topology.Classic}, "auto-delete": {AutoDelete: new(true)}} {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t, dlq)) })
	}
	t.Run("memory", func(t *testing.T) { test(t, inMemory(t)) })
}

// Whatever is done in whatever order, the queue behaves like a list. There are
// more steps than the broker's default delivery limit.
func TestBehavesLikeAList(t *testing.T) {
	eachKind(t, func(t *testing.T, x *fixture) {
		r := rand.New(rand.NewPCG(8, 8))
		x.fill(300)
		list, sent, next := span(0, 300), []int(nil), 300
		for range 45 {
			f, selected := deadletter.Filter{Limit: 1 + r.IntN(20)}, slices.Clone(list)
			if r.IntN(2) == 0 {
				f.Cause, selected = "TIMEOUT", slices.DeleteFunc(selected, declined)
			}
			selected = selected[:min(f.Limit, len(selected))]
			switch r.IntN(5) {
			case 0:
				report, err := x.Replay(t.Context(), f, deadletter.ReplayOptions{})
				if err != nil || report.Replayed != len(selected) {
					t.Fatalf("replayed %+v, %v; want %d", report, err, len(selected))
				}
				sent = append(sent, selected...)
			case 1:
				if n, err := x.Discard(t.Context(), f); err != nil || n != len(selected) {
					t.Fatalf("discarded %d, %v; want %d", n, err, len(selected))
				}
			case 2:
				x.add(x.letter(next+1, "timeout"))
				list, next, selected = append(list, next+1), next+3, nil
			case 3:
				x.holds(list)
				continue
			default:
				sameIDs(t, x.ids(f), selected)
				continue
			}
			list = slices.DeleteFunc(list, func(id int) bool { return slices.Contains(selected, id) })
		}
		x.holds(list)
		x.received(sent)
	})
}

func TestLongQueueKeepsItsOrder(t *testing.T) {
	const n = 24_000 // more than ten batches, and several channels
	x := newFixture(t, topology.Queue{})
	x.fill(n)
	s, err := x.Summarize(t.Context(), deadletter.Filter{})
	if err != nil || s.Letters != n || len(s.Groups) != 2 || s.Groups[0].Count != n/3*2 {
		t.Fatalf("got %+v, %v", s, err)
	}
	report, err := x.Replay(t.Context(), deadletter.Filter{Group: s.Groups[1].ID}, deadletter.ReplayOptions{})
	if err != nil || report.Replayed != n/3 {
		t.Fatalf("got %+v, %v", report, err)
	}
	x.holds(span(0, n, timedOut))
	if gone, err := x.Discard(t.Context(), deadletter.Filter{}); err != nil || gone != n/3*2 {
		t.Fatalf("discarded %d, %v", gone, err)
	}
	x.holds(nil)
	x.received(span(0, n, declined))
}

func TestStoppingEarlyKeepsTheOrder(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.fill(500)
	x.holds(span(0, 500))
	stop := errors.New("stop")
	if err := x.Browse(t.Context(), deadletter.Filter{}, func(*deadletter.Letter) error { return stop }); !errors.Is(err, stop) {
		t.Fatalf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := x.Browse(ctx, deadletter.Filter{}, func(*deadletter.Letter) error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	x.holds(span(0, 500))
}

func TestAsksBeforeARiskyLook(t *testing.T) {
	for name, c := range map[string]struct {
		args topology.Arguments
		want string
	}{
		"default limit": {topology.Arguments{"x-queue-type": "quorum"}, "broker's own delivery limit"},
		"low limit":     {topology.Arguments{"x-queue-type": "quorum", "x-delivery-limit": 5}, "delivery limit of 5"},
		"high limit": {topology.Arguments{
			"x-queue-type": "quorum", "x-delivery-limit": 2_000_000, "x-max-length": 99, "x-overflow": "reject-publish",
			"x-message-ttl": 600_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "7",
		}, ""},
		"no type": {topology.Arguments{"x-max-priority": 3, "x-message-ttl": 600_000}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := rabbittest.Dial(t, rabbittest.URL(t))
			x := &fixture{t: t, Queue: deadletter.Queue{Broker: b, Name: rabbittest.Name(t)}}
			must(t, b.DeclareQueue(t.Context(), topology.QueueSpec{Name: x.Name, Durable: true, Arguments: c.args}))
			x.holds(nil) // an empty queue has nothing to lose
			x.fill(3)
			if c.want != "" {
				_, err := x.Summarize(t.Context(), deadletter.Filter{})
				if !errors.Is(err, deadletter.ErrRisky) || !strings.Contains(err.Error(), c.want) {
					t.Fatalf("got %v, want %q", err, c.want)
				}
				x.AcceptRisk = true
			}
			if letters := x.letters(deadletter.Filter{}); len(letters) != 3 || letters[0].Redelivered {
				t.Errorf("got %+v; want three letters never seen before", letters)
			}
		})
	}
}

func TestWithFewPermissions(t *testing.T) {
	v := rabbittest.NewVHost(t)
	x := fixtureOn(t, rabbittest.Dial(t, v.URL), "work", topology.Queue{})
	x.fill(3)
	for _, configure := range []string{"^$", `^work\.dlq$`} {
		_, url := v.User(configure, ".*", ".*")
		q := deadletter.Queue{Broker: rabbittest.Dial(t, url), Name: x.Name}
		if _, err := q.Summarize(t.Context(), deadletter.Filter{}); !errors.Is(err, deadletter.ErrRisky) {
			t.Errorf("configure %s: got %v", configure, err)
		}
		q.AcceptRisk = true
		if s, err := q.Summarize(t.Context(), deadletter.Filter{}); err != nil || s.Letters != 3 {
			t.Errorf("configure %s: got %+v, %v", configure, s, err)
		}
	}
}

func TestMissingQueueIsNotCreated(t *testing.T) {
	q := deadletter.Queue{Broker: rabbittest.Dial(t, rabbittest.URL(t)), Name: rabbittest.Name(t)}
	for range 2 {
		if _, err := q.Summarize(t.Context(), deadletter.Filter{}); !errors.Is(err, topology.ErrNotFound) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestSecondReaderIsTold(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.fill(1)
	must(t, x.Browse(t.Context(), deadletter.Filter{}, func(*deadletter.Letter) error {
		for _, b := range []broker.Broker{x.Broker, rabbittest.Dial(t, rabbittest.URL(t))} {
			other := deadletter.Queue{Broker: b, Name: x.Name, Wait: 50 * time.Millisecond}
			if _, err := other.Discard(t.Context(), deadletter.Filter{}); !errors.Is(err, deadletter.ErrBusy) {
				t.Errorf("got %v", err)
			}
		}
		return nil
	}))
	x.holds([]int{0})
}

func TestReadersTakeTurns(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.fill(600)
	var wg sync.WaitGroup
	for _, b := range []broker.Broker{x.Broker, x.Broker, rabbittest.Dial(t, rabbittest.URL(t))} {
		wg.Go(func() {
			q := deadletter.Queue{Broker: b, Name: x.Name, Wait: rabbittest.Patience}
			for range 4 {
				if s, err := q.Summarize(t.Context(), deadletter.Filter{Cause: "declined"}); err != nil || s.Letters != 200 {
					t.Errorf("got %+v, %v", s, err)
				}
				if r, err := q.Replay(t.Context(), deadletter.Filter{Cause: "timeout", Limit: 10}, deadletter.ReplayOptions{}); err != nil || r.Replayed != 10 {
					t.Errorf("got %+v, %v", r, err)
				}
			}
		})
	}
	wg.Wait()
	x.received(span(0, 180, timedOut))
	x.holds(append(span(0, 180, declined), span(180, 600)...))
}

func TestFilter(t *testing.T) {
	x, noon := inMemory(t), time.Date(2026, 7, 1, 12, 0, 0, 0, time.UTC)
	for i, at := range []string{"Wed Jul 01 11:00:00 UTC 2026", "Wed Jul 01 14:00:00 CEST 2026", "Wed Jul 01 09:00:00 EDT 2026"} {
		m := x.letter(i, "timeout")
		m.Type, m.Headers[broker.HeaderFailedAt] = fmt.Sprint("type", i%2), at
		x.add(m)
	}
	ref := x.letters(deadletter.Filter{})[1].Ref()
	for _, c := range []struct {
		f    deadletter.Filter
		want []int
	}{
		{deadletter.Filter{IDs: []string{"2", "0", "9"}}, []int{0, 2}},
		{deadletter.Filter{IDs: []string{ref}}, []int{1}},
		{deadletter.Filter{Type: "type0"}, []int{0, 2}},
		{deadletter.Filter{Since: noon}, []int{1, 2}},
		{deadletter.Filter{Until: noon}, []int{0, 1}},
		{deadletter.Filter{Since: noon, Type: "type0"}, []int{2}},
		{deadletter.Filter{Cause: "declined"}, nil},
	} {
		if got := x.ids(c.f); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, want %v", c.f, got, c.want)
		}
	}
	for _, f := range []deadletter.Filter{{Limit: -1}, {Since: noon, Until: noon.Add(-1)}} {
		if n, err := x.Discard(t.Context(), f); err == nil || n != 0 {
			t.Errorf("%+v: discarded %d, %v", f, n, err)
		}
	}
}

func TestNames(t *testing.T) {
	plan, err := topology.Config{Queues: map[string]topology.Queue{
		"a":       {},
		"b":       {DeadLetterTo: topology.DeadLetterTarget{Queue: "parking"}},
		"parking": {DeadLetter: new(false)},
		"waiting": {TTL: time.Minute, DeadLetterTo: topology.DeadLetterTarget{Queue: "a"}},
	}}.Resolve()
	must(t, err)
	if got := deadletter.Names(plan); !slices.Equal(got, []string{"a.dlq", "parking"}) {
		t.Errorf("got %q", got)
	}
}

// A quorum queue's channel holds back a burst of acknowledgements, and forgets
// them if it is closed meanwhile.
func TestRemovedLettersStayRemoved(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	for range 5 {
		x.fill(150)
		for _, f := range []deadletter.Filter{{Cause: "timeout"}, {}} {
			_, err := x.Discard(t.Context(), f)
			must(t, err)
			sameIDs(t, x.ids(f), nil)
		}
	}
}
