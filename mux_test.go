package warren_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/internal/topic"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func muxNote(seen *routetest.Log, name string) warren.Handler {
	return warren.HandlerFunc(func(context.Context, *warren.Message) error {
		seen.Add(name)
		return nil
	})
}

func TestMuxPicksByTypeThenTypeIDThenKey(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var seen routetest.Log
		var mux warren.Mux
		mux.Key("order.*.eu", muxNote(&seen, "eu"))
		mux.Key("order.#", muxNote(&seen, "order"))
		mux.Type("paid", muxNote(&seen, "paid"))
		mux.Type("com.shop.Refund", muxNote(&seen, "refund"))
		mux.Fallback(muxNote(&seen, "other"))
		r := g.Router()
		r.Handle(g.Queue, &mux)
		rabbittest.Run(t, r)

		refund := map[string]any{"__TypeId__": "com.shop.Refund"}
		for _, m := range []*warren.Message{
			{Type: "paid", Headers: refund, RoutingKey: "order.new.eu"},
			{Type: "unknown", Headers: refund, RoutingKey: "order.new.eu"},
			{Type: "unknown", RoutingKey: "order.new.eu"},
			{Headers: map[string]any{"__TypeId__": 7}, RoutingKey: "order"},
			{RoutingKey: "orders.new"},
		} {
			m.Exchange = g.Queue
			rabbittest.Must(t, g.Publish(t.Context(), m))
		}
		routetest.Equal(t, seen.Await(t, 5), "paid", "refund", "eu", "order", "other")
	})
}

func TestMuxSendsARetryToTheSameHandler(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var seen routetest.Log
		var mux warren.Mux
		mux.Key("order.*", warren.JSON(func(ctx context.Context, n int) error {
			seen.Add(fmt.Sprint(n, " attempt ", warren.MessageFrom(ctx).Attempt))
			return errors.New("no")
		}))
		r := g.Router()
		r.Use(middleware.Standard(routetest.Quick)...)
		r.Handle(g.Queue, &mux)
		rabbittest.Run(t, r)
		rabbittest.Must(t, g.Publish(t.Context(), &warren.Message{Exchange: g.Queue, RoutingKey: "order.new", Body: []byte("7")}))
		g.Dead(1)
		routetest.Equal(t, seen.All(), "7 attempt 1", "7 attempt 2", "7 attempt 3")
	})
}

func TestMuxDeadLettersWhatNothingMatches(t *testing.T) {
	routetest.Both(t, topology.Queue{}, func(t *testing.T, g *routetest.Rig) {
		var mux warren.Mux
		mux.Type("paid", new(routetest.Log))
		r := g.Router()
		r.Use(middleware.Standard()...)
		r.Handle(g.Queue, &mux)
		rabbittest.Run(t, r)
		m := &warren.Message{Exchange: g.Queue, RoutingKey: "a.b", Type: "lost", Headers: map[string]any{"__TypeId__": "x.Y"}}
		rabbittest.Must(t, g.Publish(t.Context(), m))

		h := g.Dead(1)[0].Headers
		if want := `no handler matches type "lost", __TypeId__ "x.Y" or routing key "a.b"`; h[broker.HeaderException] != want {
			t.Errorf("cause %q, want %q", h[broker.HeaderException], want)
		}
		if n := h[broker.HeaderFailedAttempts]; n != int64(1) {
			t.Errorf("%v attempts, want 1", n)
		}
		if err := mux.Handle(t.Context(), &warren.Message{}); !errors.Is(err, warren.ErrNoHandler) {
			t.Errorf("got %v, want ErrNoHandler", err)
		}
	})
}

func TestMuxMistakesFailAtTheStart(t *testing.T) {
	h := new(routetest.Log)
	for want, wire := range map[string]func(*warren.Mux){
		"it has no handlers":                   func(*warren.Mux) {},
		`type "a" has two handlers`:            func(x *warren.Mux) { x.Type("a", h); x.Type("a", h) },
		`type "" is empty`:                     func(x *warren.Mux) { x.Type("", h) },
		`type "a" has a nil handler`:           func(x *warren.Mux) { x.Type("a", nil) },
		`key "a" has a nil handler`:            func(x *warren.Mux) { x.Key("a", warren.HandlerFunc(nil)) },
		"two fallbacks":                        func(x *warren.Mux) { x.Fallback(h); x.Fallback(h) },
		"whole words":                          func(x *warren.Mux) { x.Key("order*", h) },
		`"a.b" is never reached, as key "a.*"`: func(x *warren.Mux) { x.Key("a.*", h); x.Key("a.b", h) },
		`"a.#" is never reached, as key "#"`:   func(x *warren.Mux) { x.Key("#", h); x.Key("a.#", h) },
		`"a.#" is never reached, as key "a.#"`: func(x *warren.Mux) { x.Key("a.#", h); x.Key("a.#", h) },
		"mux: it has no handlers":              func(x *warren.Mux) { x.Type("nested", new(warren.Mux)) },
		"timeout: 0s is not positive":          func(x *warren.Mux) { x.Type("a", middleware.Timeout(0)(h)) },
	} {
		var mux warren.Mux
		wire(&mux)
		r := routetest.Memory(t, topology.Queue{}).Router()
		r.Handle("q", &mux)
		routetest.Refused(t, r, want)
	}

	var wider warren.Mux
	for _, pattern := range []string{"a.b", "a.*", "a.#", "#"} {
		wider.Key(pattern, h)
	}
	rabbittest.Must(t, wider.CheckRoute(warren.RouteInfo{}))
}

func TestMuxKeysMatchAsBindingsDo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	words := func(from ...string) string {
		picked := make([]string, random.IntN(5))
		for i := range picked {
			picked[i] = from[random.IntN(len(from))]
		}
		return strings.Join(picked, ".")
	}
	for range 20_000 {
		pattern, key := words("a", "ab", "", "*", "#"), words("a", "ab", "")
		var mux warren.Mux
		mux.Key(pattern, new(routetest.Log))
		if got := mux.Handle(t.Context(), &warren.Message{RoutingKey: key}) == nil; got != topic.Match(pattern, key) {
			t.Fatalf("pattern %q, key %q: matched is %v", pattern, key, got)
		}
	}
}

func TestMuxChecksThatADecoderFitsItsType(t *testing.T) {
	var mux warren.Mux
	mux.Type("a", warren.Decode(proto.Unmarshal, func(context.Context, *time.Time) error { return nil }))
	r := routetest.Memory(t, topology.Queue{}).Router()
	r.Handle("q", &mux)
	routetest.Refused(t, r, "which *time.Time is not")
}

func BenchmarkMux(b *testing.B) {
	h := warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil })
	for _, n := range []int{10, 100} {
		var mux warren.Mux
		for _, name := range routetest.Numbers(n) {
			mux.Type(name, h)
			mux.Key("order.*."+name, h)
		}
		last := strconv.Itoa(n - 1)
		for by, m := range map[string]*warren.Message{"type": {Type: last}, "key": {RoutingKey: "order.new." + last}} {
			b.Run(fmt.Sprint(n, " by ", by), func(b *testing.B) {
				for b.Loop() {
					_ = mux.Handle(b.Context(), m)
				}
			})
		}
	}
}
