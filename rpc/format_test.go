package rpc_test

import (
	"context"
	"encoding/xml"
	"errors"
	"reflect"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/rpc"
)

type item struct{ Name string }

func (i item) Validate() error {
	if i.Name == "" {
		return errors.New("no name")
	}
	return nil
}

func echo[T any](_ context.Context, v T) (T, error) { return v, nil }

func gives[T any](g *rig, to broker.Message, req any, want T) {
	g.Helper()
	if got, err := rpc.Call[T](g.Context(), g.client, to, req); !reflect.DeepEqual(got, want) || err != nil {
		g.Errorf("sent %#v and got %#v, %v; want %#v", req, got, err, want)
	}
}

func TestBodiesOtherThanJSON(t *testing.T) {
	onBoth(t, func(g *rig) {
		xmlFormat := rpc.NewFormat("application/xml", xml.Marshal, xml.Unmarshal)
		var mux warren.Mux
		mux.Key("bytes", rpc.Handler(g.server, echo[[]byte]))
		mux.Key("message", rpc.Handler(g.server, echo[*broker.Message]))
		mux.Key("string", rpc.Handler(g.server, echo[string]))
		mux.Key("xml", rpc.HandlerAs(g.server, xmlFormat, echo[item]))
		g.serve(&mux)
		to := func(key, contentType, body string) broker.Message {
			return broker.Message{Exchange: g.name, RoutingKey: key, ContentType: contentType, Body: []byte(body)}
		}

		gives(g, to("bytes", "", ""), []byte{0xff, 0}, []byte{0xff, 0})
		gives(g, to("bytes", "", "as it is"), nil, []byte("as it is"))
		gives(g, to("bytes", "", ""), "Zoë", []byte(`"Zoë"`))
		gives(g, to("bytes", "text/plain", ""), "Zoë", []byte("Zoë"))
		gives(g, to("string", "", ""), "Zoë", "Zoë")
		gives(g, to("string", "text/plain; charset=latin1", "Zo\xEB"), nil, "Zoë")
		gives(g, to("bytes", "", "not JSON"), nil, struct{}{})
		gives(g, to("bytes", "", "null"), nil, []item(nil))
		gives(g, to("bytes", "", "null"), nil, (*item)(nil))
		for _, reply := range []string{"null", "{}", "not JSON"} {
			_, err := rpc.Call[item](g.Context(), g.client, to("bytes", "", reply), nil)
			if _, handlers := errors.AsType[*rpc.Error](err); err == nil || handlers {
				g.Errorf("the reply %s gave error %v", reply, err)
			}
		}

		request := &broker.Message{Type: "png", Headers: map[string]any{"a": "b"}, Body: []byte("image")}
		m, err := rpc.Call[*broker.Message](g.Context(), g.client, to("message", "", ""), request)
		if err != nil || m.Type != "png" || m.Headers["a"] != "b" || string(m.Body) != "image" || m.ReplyTo != "" || len(request.Headers) != 1 {
			g.Errorf("got %+v, %v", m, err)
		}

		if got, err := rpc.CallAs[item](g.Context(), g.client, xmlFormat, to("xml", "", ""), item{"carrots"}); got.Name != "carrots" || err != nil {
			g.Errorf("got %+v, %v", got, err)
		}
		gives(g, to("xml", "", "<x><Name>a</Name></x>"), nil, []byte("<item><Name>a</Name></item>"))
		_, err = rpc.CallAs[item](g.Context(), g.client, xmlFormat, to("xml", "", ""), item{})
		if got := g.failed(err); got != "the body is not a valid rpc_test.item: no name" {
			g.Errorf("got %q", got)
		}
	})
}
