package warren_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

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

func TestRunFailsIfAnEventCanNeverArrive(t *testing.T) {
	type (
		exchanges = map[string]topology.Exchange
		queues    = map[string]topology.Queue
		bindings  = map[string]topology.Binding
	)
	bind := func(exchange, key string) topology.Binding {
		return topology.Binding{Exchange: exchange, Queue: "q", RoutingKey: key}
	}
	external, retired := bind("other", "x"), bind("orders", "#")
	external.External, retired.Retired = new(true), new(true)
	for name, c := range map[string]struct {
		exchange, key string
		orders        topology.Exchange
		queues        queues
		bindings      bindings
		refused       string
	}{
		"a pattern":            {bindings: bindings{"a": bind("orders", "order.paid"), "b": bind("orders", "*.placed")}},
		"another key":          {bindings: bindings{"a": bind("orders", "order.paid")}, refused: `event "placed" can never arrive: it is sent to exchange "orders" with key "order.placed", but queue "q" is bound to exchange "orders" with key "order.paid"`},
		"another exchange":     {bindings: bindings{"a": bind("other", "#")}, refused: "never arrive"},
		"the id for the name":  {orders: topology.Exchange{Name: "shop.orders"}, bindings: bindings{"a": bind("orders", "#")}, refused: `bound to exchange "shop.orders"`},
		"a direct exchange":    {orders: topology.Exchange{Type: topology.Direct}, bindings: bindings{"a": bind("orders", "order.*")}, refused: "never arrive"},
		"a fanout exchange":    {orders: topology.Exchange{Type: topology.Fanout}, bindings: bindings{"a": bind("orders", "")}},
		"a headers exchange":   {orders: topology.Exchange{Type: topology.Headers}, bindings: bindings{"a": bind("orders", "")}},
		"no binding":           {refused: "bound to nothing"},
		"a retired binding":    {bindings: bindings{"a": retired}, refused: "bound to nothing"},
		"an unknown exchange":  {exchange: "elsewhere", key: "order.placed"},
		"an external binding":  {bindings: bindings{"a": external}},
		"an external queue":    {queues: queues{"q": {External: new(true)}}, bindings: bindings{"a": bind("other", "#")}},
		"by the queue's name":  {key: "q", bindings: bindings{"a": bind("other", "#")}},
		"by another's name":    {key: "p", bindings: bindings{"a": bind("other", "#")}, refused: "never arrive"},
		"through an exchange":  {bindings: bindings{"a": {Exchange: "orders", ToExchange: "other", RoutingKey: "order.*"}, "b": bind("other", "#")}},
		"round a cycle":        {bindings: bindings{"a": {Exchange: "orders", ToExchange: "other", RoutingKey: "#"}, "b": {Exchange: "other", ToExchange: "orders", RoutingKey: "#"}, "c": bind("other", "x")}, refused: "never arrive"},
		"through an alternate": {orders: topology.Exchange{Arguments: topology.Arguments{"alternate-exchange": "other"}}, bindings: bindings{"a": bind("other", "#")}},
		"through a waiting queue": {
			queues:   queues{"q": {}, "wait": {TTL: time.Minute, DeadLetterTo: topology.DeadLetterTarget{Queue: "q"}}},
			bindings: bindings{"a": {Exchange: "orders", Queue: "wait", RoutingKey: "#"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			event := warren.Event[int]{Exchange: "orders", RoutingKey: "order.placed", Type: "placed"}
			if c.key != "" {
				event.Exchange, event.RoutingKey = c.exchange, c.key
			}
			config := topology.Config{Exchanges: exchanges{"orders": c.orders, "other": {}}, Queues: queues{"q": {}}, Bindings: c.bindings}
			b := warrentest.New(t)
			if c.queues != nil {
				config.Queues = c.queues
			}
			if config.Queues["q"].External != nil {
				rabbittest.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: queues{"q": {}}}))
			}
			var inner, outer warren.Mux
			event.Handle(&inner, accept)
			outer.Fallback(&inner)
			r := warren.NewRouter(b, config, warren.Logger(rabbittest.Logger(t)))
			if r.Handle("q", &outer); c.refused == "" {
				b.Start(r)
			} else {
				routetest.Refused(t, r, c.refused)
			}
		})
	}
}
