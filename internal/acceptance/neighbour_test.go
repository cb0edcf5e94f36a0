package acceptance

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestOneBadRowInABatchIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	const size, bad, halvings = 500, "317", 9
	for name, c := range map[string]struct {
		fail func() error
		mw   []warren.Middleware
	}{
		"error":              {fail: func() error { return errDeclined }},
		"panic":              {fail: func() error { panic(errDeclined) }},
		"error with retries": {func() error { return errDeclined }, middleware.Standard(routetest.Quick)},
		"panic with retries": {func() error { panic(errDeclined) }, middleware.Standard(routetest.Quick)},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, topology.Queue{})
			g.send(routetest.Numbers(size)...)
			var inserted routetest.Log
			var calls atomic.Int64
			in := g.instance()
			in.Use(c.mw...)
			in.HandleBatch(g.queue, warren.Batch{Size: size, Wait: 2 * time.Second}, func(_ context.Context, batch []*warren.Message) error {
				calls.Add(1)
				if slices.Contains(routetest.Bodies(batch), bad) {
					return c.fail()
				}
				inserted.Add(routetest.Bodies(batch)...)
				return nil
			})
			in.start()
			routetest.Equal(t, routetest.Bodies(rt.Take(t, g, g.queue+".dlq", 1)), bad)
			routetest.Same(t, append([]string{bad}, inserted.Await(t, size-1)...), routetest.Numbers(size)...)
			in.stopCleanly()
			if g.left(0, 0); calls.Load() > int64(3*halvings+routetest.Quick.MaxAttempts) {
				t.Errorf("it took %d calls", calls.Load())
			}
		})
	}
}

// The process ends for a reason of its own, more often than the delivery limit
// allows, and always before a handler has finished.
func TestCrashLoopDeadLettersAtMostOne(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]func(*instance, string, warren.HandlerFunc){
		"batches": func(in *instance, q string, h warren.HandlerFunc) {
			in.HandleBatch(q, warren.Batch{Size: 500, Wait: time.Second}, eachOf(h))
		},
		"ordered":    func(in *instance, q string, h warren.HandlerFunc) { in.Handle(q, h, byKey, warren.Concurrency(64)) },
		"concurrent": func(in *instance, q string, h warren.HandlerFunc) { in.Handle(q, h, warren.Concurrency(64)) },
	} {
		t.Run(name, func(t *testing.T) {
			g, sent := newRig(t, topology.Queue{Delays: new(false)}), keyed(100, 0, 1000)
			g.send(sent...)
			for range 30 {
				in := g.instance(warren.DrainTimeout(time.Millisecond))
				mount(in, g.queue, func(ctx context.Context, _ *warren.Message) error {
					<-ctx.Done()
					return ctx.Err()
				})
				in.start()
				time.Sleep(50 * time.Millisecond)
				in.crash()
			}
			var handled routetest.Log
			in := g.instance()
			mount(in, g.queue, handled.Handle)
			in.start()
			rt.Eventually(t, "every message is accounted for", func() bool { return len(firstTimes(handled.All()))+g.deadLetters() >= len(sent) })
			if n := g.deadLetters(); n > 1 {
				t.Fatalf("%d healthy messages were dead-lettered", n)
			}
			if dead := routetest.Bodies(rt.Take(t, g, g.queue+".dlq", g.deadLetters())); name == "ordered" {
				inKeyOrder(t, &handled, slices.DeleteFunc(sent, func(body string) bool { return slices.Contains(dead, body) }))
			}
		})
	}
}

// warmUp has an instance work off a quick burst, which opens its window wide.
func warmUp(g *rig, handled *routetest.Log) (n int) {
	g.send(routetest.Numbers(3000)...)
	return len(handled.Await(g.t, 3000))
}

func TestSlowJobsAfterABurstGoToANewInstance(t *testing.T) {
	g := newRig(t, topology.Queue{})
	var byFirst, bySecond routetest.Log
	first, second := g.instance(), g.instance()
	first.HandleFunc(g.queue, func(ctx context.Context, m *warren.Message) error {
		if len(byFirst.All()) >= 3000 && !wait.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
		return byFirst.Handle(ctx, m)
	})
	second.Handle(g.queue, &bySecond)
	first.start()
	burst := warmUp(g, &byFirst)
	g.send(routetest.Numbers(300)...)
	byFirst.Await(t, burst+1)

	second.start()
	rt.Eventually(t, "the jobs are done", func() bool { return len(byFirst.All())-burst+len(bySecond.All()) >= 300 })
	routetest.Same(t, slices.Concat(byFirst.All()[burst:], bySecond.All()), routetest.Numbers(300)...)
	if kept := len(byFirst.All()) - burst; kept > 15 {
		t.Errorf("the slow instance kept %d jobs of a second each", kept)
	}
	if n := max(first.returns(), second.returns()); n > 0 {
		t.Errorf("a message had %d returns counted against it", n)
	}
}

func TestQuickJobsDoNotWaitBehindASlowOneWhileAnInstanceIdles(t *testing.T) {
	forBothTypes(t, func(t *testing.T, g *rig) {
		job := newSlowJob()
		first, second := g.instance(), g.instance()
		first.Handle(g.queue, job)
		second.Handle(g.queue, job)
		first.start()
		burst := warmUp(g, &job.Log)
		g.send(append([]string{"slow"}, routetest.Numbers(25)...)...)
		rt.Receive(t, job.began)

		second.start()
		routetest.Same(t, job.Await(t, burst+25)[burst:], routetest.Numbers(25)...)
		close(job.finish)
		if n := second.returns(); n > 0 || len(job.began) > 0 {
			t.Errorf("a message had %d returns counted against it, and the slow one began %d more times", n, len(job.began))
		}
	})
}
