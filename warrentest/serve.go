package warrentest

import (
	"log/slog"

	"github.com/warren/warren"
	"github.com/warren/warren/topology"
)

// Serve stands in for another service: h handles queue, with no middleware, until
// the test ends or stop is called. With an rpc.Handler it answers the service's
// calls. A queue that does not exist yet is declared with the default settings.
func (b *Broker) Serve(queue string, h warren.Handler) (stop func()) {
	b.t.Helper()
	ctx, cancel := b.context()
	defer cancel()
	var q topology.Queue
	if _, err := b.InspectQueue(ctx, queue); err == nil {
		q.External, q.Delays = new(true), new(false)
	}
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: q}}, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Handle(queue, h)
	return b.Start(r)
}
