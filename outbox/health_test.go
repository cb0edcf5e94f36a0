package outbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
)

func TestRouterHealthShowsTheOutboxAndStaysReady(t *testing.T) {
	eachOnFakeClock(t, func(t *testing.T, b box) {
		s := &sink{}
		slow, _, letGo := stalled(s)
		r, _ := newRouter(t)
		r.Go(func(ctx context.Context) error { return b.Relay(ctx, slow) })
		rabbittest.Run(t, r)
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			h := r.Health()
			if !h.Ready || len(h.Tasks) != 1 || !strings.Contains(h.Tasks[0].Problem, want) || (want == "") != (h.Tasks[0].Problem == "") {
				t.Fatalf("ready is %v and the tasks are %+v, want the problem %q", h.Ready, h.Tasks, want)
			}
		}
		b.commit(scheduled("later", "", time.Hour))
		expect(time.Minute, "")

		b.commit(msg("a", ""))
		expect(15*time.Second, "stalled")
		close(letGo)
		expect(3*time.Second, "")

		s.reject(broker.ErrUnroutable, "b")
		b.commit(msg("b", ""))
		expect(time.Minute, `with key "q" are being retried: no queue`)
		s.reject(broker.ErrInvalid, "b")
		expect(time.Minute, "1 message(s) have failed")

		b.exec("ALTER TABLE @outbox RENAME TO @away")
		expect(time.Minute, "cannot be read")
		b.exec("ALTER TABLE @away RENAME TO @outbox")
		_, err := b.Discard(t.Context(), b.failures()[0].Row)
		must(t, err)
		expect(5*time.Second, "")
	})
}

func TestMessageCountsAsSentOnce(t *testing.T) {
	reader := metric.NewManualReader()
	telemetry := middleware.Telemetry{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
	outgoing := broker.Use(middleware.Outgoing(middleware.Config{Telemetry: telemetry})...)
	b := open(t, outbox.SQLite).box(outbox.Config{}, outgoing)
	must(t, b.write(t.Context(), msg("rolled back", "")).Rollback())
	b.commit(&broker.Message{RoutingKey: "q", AllowUnroutable: true})
	mq := memory.New(outgoing)
	defer mq.Close()
	stop := b.relay(mq)
	b.await(outbox.Stats{})
	stop()

	var data metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &data))
	var sent int64
	for _, m := range data.ScopeMetrics[0].Metrics {
		if m.Name == "messaging.client.sent.messages" {
			for _, p := range m.Data.(metricdata.Sum[int64]).DataPoints {
				sent += p.Value
			}
		}
	}
	if sent != 1 {
		t.Errorf("%d messages count as sent", sent)
	}
}
