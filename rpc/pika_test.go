package rpc_test

import (
	"context"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
)

func TestPikaCallsAHandler(t *testing.T) {
	t.Parallel()
	g := onRabbitMQ(t)
	g.serve(rpc.Handler(g.server, func(ctx context.Context, n int) (int, error) {
		if n < 0 {
			return 0, warren.Permanent(errNoStock)
		}
		return double(ctx, n)
	}))
	got := rabbittest.Pika(t, "testdata/peer.py", rabbittest.URL(t), g.name, "call", "1", "-1", "21")()
	const want = `0 application/json 2 None
1 application/json {"error":"no stock"} no stock
2 application/json 42 None
`
	if string(got) != want {
		t.Errorf("pika got\n%s\nwant\n%s", got, want)
	}
}

func TestCallReachesAPikaServer(t *testing.T) {
	t.Parallel()
	g := onRabbitMQ(t)
	g.must(topology.Declare(t.Context(), g.server, g.topology()))
	wait := rabbittest.Pika(t, "testdata/peer.py", rabbittest.URL(t), g.name, "serve", "3")
	for range 3 {
		g.doubles()
	}
	wait()
}
