package faults

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
)

func TestAlarm(t *testing.T) {
	for name, c := range map[string]struct{ raise, clear []string }{
		"memory": {[]string{"set_vm_memory_high_watermark", "absolute", "1MB"}, []string{"set_vm_memory_high_watermark", "0.6"}},
		"disk":   {[]string{"set_disk_free_limit", "1000000GB"}, []string{"set_disk_free_limit", "50MB"}},
	} {
		t.Run(name, func(t *testing.T) { testAlarm(t, name, c.raise, c.clear) })
	}
}

func testAlarm(t *testing.T, resource string, raise, clear []string) {
	const good, bad = 300, 5
	node, queue, sink := wholeNode(t), unique("work"), unique("sink")
	var handled atomic.Int64
	handle := func(_ context.Context, m *warren.Message) error {
		if string(m.Body) == "bad" && m.Attempt == 1 {
			return warren.RetryAfter(errDeclined, time.Millisecond)
		}
		handled.Add(1)
		return nil
	}
	g := newRig(t, node.URL(), queues(queue, sink))
	g.HandleFunc(queue, handle, warren.Paused())
	stop := rt.Run(t, g)
	g.send(queue, slices.Concat(slices.Repeat([]string{"bad"}, bad), slices.Repeat([]string{"good"}, good))...)
	publish := func(conn *broker.Conn, msgs ...*broker.Message) (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		within(t, "Publish", 500*time.Millisecond, func() { err = conn.Publish(ctx, msgs...) })
		return err
	}
	small := &broker.Message{RoutingKey: sink}
	flooder := rt.Dial(t, node.URL())
	rt.Must(t, flooder.Publish(t.Context(), small))

	ctl(t, node, raise...)
	rt.Eventually(t, "publishing is blocked", func() bool { return errors.Is(publish(g.conn, small), broker.ErrBlocked) })
	g.expectUnready(resource)
	// Far more than the socket takes, on a connection that does not yet know.
	flood := slices.Repeat([]*broker.Message{{RoutingKey: sink, Body: make([]byte, 1<<20)}}, 32)
	if err := publish(flooder, flood...); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a flood: %v", err)
	}
	within(t, "Close", 2*time.Second, func() { rt.Must(t, flooder.Close()) })
	patient := make(chan error, 1)
	go func() { patient <- g.conn.Publish(t.Context(), small) }()

	// The retries cannot be sent, and the messages behind them go on.
	rt.Must(t, g.Resume(queue))
	rt.Eventually(t, "the good messages are handled", func() bool { return handled.Load() == good })
	within(t, "Run", 3*time.Second, func() { rt.Must(t, stop()) })
	rt.AwaitDepth(t, g.admin, queue, bad)

	// A service can start, too.
	next := newRig(t, node.URL(), queues(queue, sink))
	next.HandleFunc(queue, handle)
	rt.Run(t, next)

	ctl(t, node, clear...)
	rt.Must(t, rt.Receive(t, patient))
	rt.Eventually(t, "the retries are handled", func() bool { return handled.Load() >= good+bad })
	next.awaitReady()
	expect(t, "handled", handled.Load(), good+bad)
	expect(t, "reconnects", g.conn.Status().Reconnects+next.conn.Status().Reconnects, 0)
}
