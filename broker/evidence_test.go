package broker_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var errWrapper = errors.New("the wrapper's own error")

type (
	messages = []*broker.Message
	sendFunc = func(messages) error
)

func copies(msgs messages, edit func(*broker.Message)) (out messages) {
	for _, m := range msgs {
		out = append(out, new(*m))
		edit(out[len(out)-1])
	}
	return out
}

func inChunks(size int) func(sendFunc, messages) error {
	return func(send sendFunc, msgs messages) error {
		for chunk := range slices.Chunk(msgs, size) {
			if err := send(chunk); err != nil {
				return err
			}
		}
		return nil
	}
}

// wrappers are things that people do to a call. With those that are exact, every
// message that the broker has must also be reported as confirmed.
var wrappers = []struct {
	name  string
	exact bool
	do    func(sendFunc, messages) error
}{
	{"loop", true, inChunks(1)},
	{"chunks", true, inChunks(3)},
	{"copy", true, func(send sendFunc, msgs messages) error {
		return send(copies(msgs, func(m *broker.Message) { m.AppID = "shop" }))
	}},
	{"give ids", true, func(send sendFunc, msgs messages) error {
		return send(copies(msgs, func(m *broker.Message) { m.ID = cmp.Or(m.ID, "given") }))
	}},
	{"loop with one variable", true, func(send sendFunc, msgs messages) (err error) {
		var reused broker.Message
		for _, m := range msgs {
			reused = *m
			err = cmp.Or(send(messages{&reused}), err)
		}
		return err
	}},
	{"fan out and join", true, func(send sendFunc, msgs messages) error {
		errs := make([]error, len(msgs))
		var wg sync.WaitGroup
		for i := range msgs {
			wg.Go(func() { errs[i] = send(msgs[i : i+1]) })
		}
		wg.Wait()
		return errors.Join(errs...)
	}},
	{"reverse in place", true, func(send sendFunc, msgs messages) error { slices.Reverse(msgs); return send(msgs) }},
	{"wrap the error", true, func(send sendFunc, msgs messages) error {
		if err := send(msgs); err != nil {
			return fmt.Errorf("%w: %w", errWrapper, err)
		}
		return nil
	}},
	{"list only the failure that stopped a loop", true, func(send sendFunc, msgs messages) error {
		for i, m := range msgs {
			if err := send(messages{m}); err != nil {
				return &broker.PublishError{Failures: []broker.Failure{{Index: i, Message: m, Err: err}}}
			}
		}
		return nil
	}},
	{"refuse the first", false, func(send sendFunc, msgs messages) error { return errors.Join(errWrapper, send(msgs[1:])) }},
	{"reverse and change bodies", false, func(send sendFunc, msgs messages) error {
		out := copies(msgs, func(m *broker.Message) { m.Body = append([]byte("z "), m.Body...) })
		slices.Reverse(out)
		return send(out)
	}},
	{"audit first", false, func(send sendFunc, msgs messages) error {
		if err := send(copies(msgs, func(m *broker.Message) { m.RoutingKey = strings.Replace(m.RoutingKey, "work", "audit", 1) })); err != nil {
			return err
		}
		return send(msgs)
	}},
	{"merge", false, func(send sendFunc, msgs messages) error {
		var out messages
		for _, m := range msgs {
			if last := len(out) - 1; last >= 0 && out[last].RoutingKey == m.RoutingKey {
				out[last].Body = slices.Concat(out[last].Body, []byte(" "), m.Body)
			} else {
				out = append(out, new(*m))
			}
		}
		return send(out)
	}},
}

func asMiddleware(do func(sendFunc, messages) error, keepContext bool) broker.PublishMiddleware {
	return func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			if len(msgs) == 0 {
				return nil
			}
			if !keepContext {
				ctx = context.Background()
			}
			return do(func(out messages) error { return next.Publish(ctx, out...) }, msgs)
		})
	}
}

func TestAMessageIsConfirmedOnlyIfTheBrokerHasIt(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var names []string
		var chain []broker.PublishMiddleware
		exact := true
		for range 1 + random.IntN(3) {
			w, keepContext := wrappers[random.IntN(len(wrappers))], random.IntN(8) > 0
			names, chain, exact = append(names, w.name), append(chain, asMiddleware(w.do, keepContext)), exact && w.exact && keepContext
		}
		outside := random.IntN(2) // whether the first is the user's own wrapper around the broker
		b := memory.New(broker.Use(chain[outside:]...))
		var p broker.Publisher = b
		if outside == 1 {
			p = chain[0](b)
		}
		plain := topology.Queue{Delays: new(false)}
		short := plain
		short.MaxLength = 1 + random.IntN(8)
		rt.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: map[string]topology.Queue{"work": short, "audit": plain}}))
		msgs := make(messages, 1+random.IntN(10))
		for i := range msgs {
			msgs[i] = &broker.Message{
				RoutingKey: []string{"work", "work", "work", "missing"}[random.IntN(4)],
				ID:         []string{"", "same", strconv.Itoa(i)}[random.IntN(3)], Body: []byte(strconv.Itoa(i)),
			}
		}
		errs := broker.PublishEach(t.Context(), p, msgs...)

		state, err := b.InspectQueue(t.Context(), "work")
		rt.Must(t, err)
		var arrived []string
		for _, m := range rt.Take(t, b, "work", state.Messages) {
			arrived = append(arrived, strings.Fields(string(m.Body))...)
		}
		for i, err := range errs {
			if has := slices.Contains(arrived, strconv.Itoa(i)); err == nil && !has || exact && err != nil && has {
				t.Fatalf("seed %d, %q, outside %d: message %d has the error %v, and the queue has %v", seed, names, outside, i, err, arrived)
			}
		}
		rt.Must(t, b.Close())
	}
}

func TestTheErrorOfALoopNamesTheCallersMessages(t *testing.T) {
	wrapping := func(send sendFunc, msgs messages) error {
		return fmt.Errorf("%w: %w", errWrapper, inChunks(1)(send, msgs))
	}
	b := rt.Dial(t, rt.URL(t), broker.Use(asMiddleware(wrapping, true)))
	queue := queueOn(t, b, topology.Queue{})
	msgs := messages{{RoutingKey: queue}, {RoutingKey: "no.such.queue"}, {RoutingKey: queue}}
	err := b.Publish(t.Context(), msgs...)
	errs := broker.Errors(err, len(msgs))
	if errs[0] != nil || !errors.Is(errs[1], broker.ErrUnroutable) || !errors.Is(errs[2], broker.ErrOutcomeUnknown) || errors.Is(errs[2], broker.ErrUnroutable) {
		t.Errorf("got %q", errs)
	}
	if !errors.Is(err, errWrapper) || !strings.Contains(err.Error(), errWrapper.Error()) {
		t.Errorf("the middleware's own error is missing from %v", err)
	}
	if slices.Contains(broker.Errors(err, 20), nil) {
		t.Error("the error of 3 messages confirmed some of 20")
	}
}

func TestAMirrorsConfirmIsNotTheBrokers(t *testing.T) {
	mirror := memory.New()
	defer mirror.Close()
	b := memory.New(broker.Use(func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			if err := mirror.Publish(ctx, msgs...); err != nil {
				return err
			}
			return next.Publish(ctx, msgs...)
		})
	}))
	defer b.Close()
	rt.Must(t, topology.Declare(t.Context(), mirror, topology.Config{Queues: map[string]topology.Queue{"work": {}}}))
	if errs := broker.PublishEach(t.Context(), b, &broker.Message{RoutingKey: "work"}, &broker.Message{RoutingKey: "missing"}); slices.Contains(errs, nil) {
		t.Errorf("got %q", errs)
	}
}
