package warren_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
)

// metricsReader makes an SDK the global meter provider until the test ends, and
// returns a function that collects Warren's values, as "name label label".
func metricsReader(t *testing.T) func() map[string]int64 {
	reader, before := sdkmetric.NewManualReader(), otel.GetMeterProvider()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	otel.SetMeterProvider(provider)
	t.Cleanup(func() {
		otel.SetMeterProvider(before)
		rabbittest.Must(t, provider.Shutdown(context.Background()))
	})
	return func() map[string]int64 {
		var all metricdata.ResourceMetrics
		rabbittest.Must(t, reader.Collect(t.Context(), &all))
		values := map[string]int64{}
		for _, scope := range all.ScopeMetrics {
			for _, m := range scope.Metrics {
				gauge, _ := m.Data.(metricdata.Gauge[int64])
				sum, _ := m.Data.(metricdata.Sum[int64])
				for _, point := range slices.Concat(gauge.DataPoints, sum.DataPoints) {
					name := m.Name
					for _, label := range point.Attributes.ToSlice() {
						name += " " + label.Value.AsString()
					}
					values[name] = point.Value
				}
			}
		}
		return values
	}
}

func metricsAwait(t *testing.T, collect func() map[string]int64, want map[string]int64) {
	t.Helper()
	for name, value := range want {
		rabbittest.Eventually(t, fmt.Sprint(name, " is ", value), func() bool {
			got, ok := collect()[name]
			return ok && got == value
		})
	}
}

// The provider is global, so these tests do not run in parallel.
func TestMetricsFollowTheBacklog(t *testing.T) {
	t.Run("memory", func(t *testing.T) { metricsFollowTheBacklog(t, routetest.Memory(t, topology.Queue{})) })
	t.Run("rabbitmq", func(t *testing.T) {
		name := rabbittest.Name(t)
		metricsFollowTheBacklog(t, routetest.New(t, rabbittest.Dial(t, rabbittest.URL(t)), name, topology.Queue{}))
	})
}

func metricsFollowTheBacklog(t *testing.T, g *routetest.Rig) {
	collect, q := metricsReader(t), g.Queue
	g.Send("bad", "bad")
	g.Send(routetest.Numbers(10)...)
	r := g.Router()
	r.HandleFunc(q, func(ctx context.Context, m *warren.Message) error {
		if string(m.Body) == "bad" {
			return io.EOF
		}
		<-warren.Stopping(ctx)
		return nil
	}, warren.Prefetch(3))
	stop := rabbittest.Run(t, r)
	metricsAwait(t, collect, map[string]int64{
		"warren.ready": 1, "warren.connection.up": 1, "warren.connection.blocked": 0, "warren.connection.reconnects": 0,
		"warren.queue.messages " + q: 7, "warren.queue.consumers " + q: 1, "warren.queue.dead_letters " + q + ".dlq": 2,
		"warren.route.in_flight " + q: 3, "warren.route.window " + q: 3, "warren.route.stuck " + q: 0,
		"warren.route.state " + q + " consuming": 1, "warren.route.state " + q + " paused": 0,
	})
	rabbittest.Eventually(t, "the handler has been busy for a second", func() bool { return collect()["warren.route.busy "+q] >= 1 })

	rabbittest.Must(t, r.Pause(q))
	metricsAwait(t, collect, map[string]int64{
		"warren.queue.messages " + q: 9, "warren.queue.consumers " + q: 0, "warren.route.in_flight " + q: 0,
		"warren.route.state " + q + " consuming": 0, "warren.route.state " + q + " paused": 1, "warren.route.busy " + q: 0,
	})

	rabbittest.Must(t, stop())
	if depth, ok := collect()["warren.queue.messages "+q]; ok {
		t.Errorf("a router that has stopped still reports a depth of %d", depth)
	}
}

// metricsSilentBroker stops answering once it has a status to report.
type metricsSilentBroker struct {
	broker.Broker
	status atomic.Pointer[broker.Status]
}

func (b *metricsSilentBroker) Status() broker.Status {
	return *cmp.Or(b.status.Load(), new(b.Broker.Status()))
}

func (b *metricsSilentBroker) InspectQueue(ctx context.Context, name string) (topology.QueueState, error) {
	if b.status.Load() == nil {
		return b.Broker.InspectQueue(ctx, name)
	}
	<-ctx.Done()
	return topology.QueueState{}, ctx.Err()
}

func TestMetricsDoNotWaitOnABrokerThatIsDown(t *testing.T) {
	metricsReader(t) // the first provider is tied to every earlier meter, which a bubble cannot own
	synctest.Test(t, func(t *testing.T) {
		collect, inner := metricsReader(t), memory.New()
		t.Cleanup(func() { _ = inner.Close() })
		b := &metricsSilentBroker{Broker: inner}
		config := topology.Config{Queues: map[string]topology.Queue{}}
		for _, id := range routetest.Numbers(50) {
			config.Queues[id] = topology.Queue{}
		}
		r := warren.NewRouter(b, config, warren.Logger(slog.New(slog.DiscardHandler)))
		for id := range config.Queues {
			r.Handle(id, new(routetest.Log))
		}
		rabbittest.Run(t, r)

		for limit, status := range map[time.Duration]broker.Status{2 * time.Second: {Connected: true, Reconnects: 3}, 0: {Reconnects: 4}} {
			b.status.Store(&status)
			start := time.Now()
			values := collect()
			if took := time.Since(start); took > limit {
				t.Errorf("collecting took %v, want at most %v", took, limit)
			}
			if depth, ok := values["warren.queue.messages 0"]; ok {
				t.Errorf("an unknown depth is reported as %d", depth)
			}
			if up := values["warren.connection.up"] == 1; up != status.Connected || values["warren.connection.reconnects"] != int64(status.Reconnects) {
				t.Errorf("with %+v, got %v", status, values)
			}
		}
	})
}
