package warren_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func TestEventsReachTheirOwnHandlers(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		first := warren.Event[int]{Exchange: g.Queue, RoutingKey: "order.placed", Type: "placed.v1"}
		second := warren.Event[person]{Exchange: g.Queue, RoutingKey: "order.placed", Type: "placed.v2"}
		untyped := warren.Event[[]string]{Exchange: g.Queue, RoutingKey: "order.paid"}
		got := make(chan string, 3)
		note := func(ctx context.Context, v any) error {
			m := warren.MessageFrom(ctx)
			got <- fmt.Sprintf("%v %s %s", v, m.Type, m.ContentType)
			return nil
		}
		var mux warren.Mux
		first.Handle(&mux, func(ctx context.Context, n int) error { return note(ctx, n) })
		second.Handle(&mux, func(ctx context.Context, p person) error { return note(ctx, p) })
		untyped.Handle(&mux, func(ctx context.Context, s []string) error { return note(ctx, s) })
		r := g.Router()
		r.Handle(g.Queue, &mux)
		rabbittest.Run(t, r)

		ctx := t.Context()
		rabbittest.Must(t, errors.Join(first.Publish(ctx, g, 7), second.Publish(ctx, g, person{"Zoë"}), untyped.Publish(ctx, g, []string{"a"})))
		for _, want := range []string{"7 placed.v1 application/json", "{Zoë} placed.v2 application/json", "[a]  application/json"} {
			if got := rabbittest.Receive(t, got); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestEventThatNoConsumerCouldReadIsNotSent(t *testing.T) {
	event := warren.Event[any]{Exchange: "orders"}
	for _, v := range []any{nil, (*person)(nil), make(chan int)} {
		err := event.Publish(t.Context(), broker.PublisherFunc(func(context.Context, ...*warren.Message) error { return nil }), v)
		if !errors.Is(broker.Errors(err, 1)[0], broker.ErrInvalid) {
			t.Errorf("publishing %#v: got %v, want ErrInvalid", v, err)
		}
	}
}

func TestMuxGoesByHeaderAfterTypeAndBeforeKey(t *testing.T) {
	var got []string
	named := func(name string) warren.Handler {
		return warren.HandlerFunc(func(context.Context, *warren.Message) error { got = append(got, name); return nil })
	}
	var mux warren.Mux
	mux.Key("known", named("key"))
	mux.Header("ce-type", "placed", named("placed"))
	mux.Header("version", "2", named("version"))
	mux.Header("ce-type", "", named("empty"))
	mux.Type("typed", named("type"))
	for _, m := range []warren.Message{
		{Type: "typed", Headers: map[string]any{"ce-type": "placed"}},
		{RoutingKey: "known", Headers: map[string]any{"ce-type": "placed", "version": "2"}},
		{Headers: map[string]any{"ce-type": []byte("placed")}},
		{Headers: map[string]any{"ce-type": "other", "version": int32(2)}},
		{Headers: map[string]any{"ce-type": ""}},
		{RoutingKey: "known"},
	} {
		rabbittest.Must(t, warrentest.Handle(t, &mux, &m).Err)
	}
	if want := []string{"type", "placed", "placed", "version", "empty", "key"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	err := warrentest.Handle(t, &mux, &warren.Message{Headers: map[string]any{"ce-type": "lost"}}).Err
	if !errors.Is(err, warren.ErrNoHandler) || !strings.Contains(err.Error(), `ce-type "lost"`) {
		t.Errorf("got %v, want ErrNoHandler with the header's value", err)
	}

	mux.Header("ce-type", "placed", named("again"))
	g := routetest.Memory(t, topology.Queue{})
	r := g.Router()
	r.Handle(g.Queue, &mux)
	routetest.Refused(t, r, `header "ce-type" with value "placed" has two handlers`)
}
