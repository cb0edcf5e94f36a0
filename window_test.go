package warren_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestTheWindowFollowsTheHandler(t *testing.T) {
	s, next := newService(t, topology.Queue{}), 0
	var cost atomic.Int64
	s.HandleFunc("q", func(_ context.Context, m *warren.Message) error {
		if m.ID != strconv.Itoa(next) || m.Redelivered {
			t.Errorf("in place %d came %s, redelivered=%v", next, m.ID, m.Redelivered)
		}
		if next++; cost.Load() == 0 && s.Health().Routes[0].Window >= 256 {
			cost.Store(int64(20 * time.Millisecond))
		}
		time.Sleep(time.Duration(cost.Load()))
		return nil
	})
	s.send(10_000)
	rt.Run(t, s)
	rt.Eventually(t, "it has grown, then shrunk", func() bool { return cost.Load() > 0 && s.Health().Routes[0].Window <= 16 })
}

func TestAnInstanceThatJoinsLateGetsItsShare(t *testing.T) {
	s := newService(t, topology.Queue{})
	late := warren.NewRouter(rt.Dial(t, rt.URL(t)), s.Topology(), warren.Logger(rt.Logger(t)))
	var handled [2]atomic.Int64
	for i, r := range []*warren.Router{s.Router, late} {
		r.HandleFunc("q", func(context.Context, *warren.Message) error {
			time.Sleep(200 * time.Millisecond)
			handled[i].Add(1)
			return nil
		})
	}
	s.send(40)
	rt.Run(t, s)
	rt.Eventually(t, "the first is under way", func() bool { return handled[0].Load() >= 4 })
	rt.Run(t, late)
	before := handled[0].Load()
	rt.Eventually(t, "all are handled", func() bool { return handled[0].Load()+handled[1].Load() == 40 })
	if first, second := handled[0].Load()-before, handled[1].Load(); second < first-4 {
		t.Errorf("once both ran, the first handled %d and the second %d", first, second)
	}
}

func TestQueuesThatMayHaveAWaitingConsumerKeepAFixedWindow(t *testing.T) {
	for _, q := range []topology.Queue{{Type: topology.Classic, SingleActiveConsumer: new(true)}, {SingleActiveConsumer: new(true)}} {
		s := newService(t, q)
		var handled atomic.Int64
		s.HandleFunc("q", func(context.Context, *warren.Message) error { handled.Add(1); return nil })
		s.send(2000)
		rt.Run(t, s)
		rt.Eventually(t, "all are handled", func() bool { return handled.Load() == 2000 })
		if window := s.Health().Routes[0].Window; window != 64 {
			t.Errorf("%+v: the window is %d", q, window)
		}
	}
}
