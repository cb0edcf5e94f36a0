package page

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/topology"
)

func mountConsole(admin *http.ServeMux, b broker.Broker, config topology.Config) error {
	plan, err := config.Resolve()
	if err != nil {
		return err
	}
	admin.Handle("/dead-letters/", http.StripPrefix("/dead-letters", console.New(b, plan)))
	return nil
}

func replayTimeouts(ctx context.Context, b broker.Broker) error {
	q := deadletter.Queue{Broker: b, Name: "billing.dlq"}
	recent := deadletter.Filter{Cause: "timeout", Since: time.Now().Add(-2 * time.Hour)}
	report, err := q.Replay(ctx, recent, deadletter.ReplayOptions{Rate: 100})
	slog.Info("replay", "replayed", report.Replayed, "stayed", report.Stayed)
	return err
}

func routerWithRequeue(b broker.Broker, config topology.Config) *warren.Router {
	config.Requeue = topology.Requeue{
		Exchange:   topology.Exchange{Name: "requeue"},
		Queue:      topology.Queue{Name: "billing.requeue"},
		RoutingKey: "billing",
		Cron:       "0 */10 * * * *", // optional
	}
	r := warren.NewRouter(b, config)
	deadletter.Mount(r) // Run fails without this
	return r
}
