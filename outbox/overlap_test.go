package outbox_test

import (
	"context"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
)

func TestEachEventIsHandledOnceWhileARenamedQueueOverlapsItsOldName(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		conn, box, id := rt.Dial(t, rt.URL(t)), d.box(outbox.Config{}), rt.Name(t)
		var handled, delivered routetest.Log
		for _, name := range []string{id, rt.Name(t)} {
			r := warren.NewRouter(conn, topology.Config{
				Exchanges: map[string]topology.Exchange{id: {}},
				Queues:    map[string]topology.Queue{id: {Name: name}},
				Bindings:  map[string]topology.Binding{"all": {Exchange: id, Queue: id, RoutingKey: "order.*"}},
			}, warren.Logger(rt.Logger(t)))
			once := box.Deduplicate()(&handled)
			r.Handle(id, once, warren.With(func(next warren.Handler) warren.Handler {
				return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
					err := next.Handle(ctx, m)
					if err == nil {
						delivered.Add(m.Queue)
					}
					return err
				})
			}))
			rt.Run(t, r)
		}
		for _, key := range []string{"order.placed", "order.approved", "order.placed", "order.approved"} {
			rt.Must(t, conn.Publish(t.Context(), &broker.Message{Exchange: id, RoutingKey: key, ID: "7", Body: []byte(key)}))
		}
		delivered.Await(t, 8)
		routetest.Same(t, handled.All(), "order.placed", "order.approved")
	})
}
