package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Stats counts the messages that are not sent yet.
type Stats struct {
	Pending int // due to be sent, or to be tried again
	Delayed int // not due yet
	Held    int // behind an earlier message of their key
	Failed  int // see [Outbox.Failures]

	// Age is how long the oldest pending message has been due.
	Age time.Duration
}

// Stats reads the backlog. It takes no longer for the sent rows in the table.
func (o *Outbox) Stats(ctx context.Context) (Stats, error) {
	type group struct {
		status       string
		all, delayed int
		oldest, now  int64
	}
	s := o.store
	groups, err := read(ctx, s, func(g *group) []any { return []any{&g.status, &g.all, &g.delayed, &g.oldest, &g.now} },
		fmt.Sprintf(`SELECT status, count(*), count(CASE WHEN due_at > {now} THEN 1 END), %s, %s
		FROM {outbox} {by time} WHERE status IN ('pending', 'held', 'failed') GROUP BY status`,
			s.asMicros("min(due_at)"), s.asMicros("{now}")))
	if err != nil {
		return Stats{}, fmt.Errorf("outbox: reading the backlog: %w", err)
	}
	var stats Stats
	for _, g := range groups {
		switch g.status {
		case pending:
			stats.Pending, stats.Delayed = g.all-g.delayed, g.delayed
			stats.Age = time.Duration(max(g.now-g.oldest, 0)) * time.Microsecond
		case held:
			stats.Held = g.all
		case failed:
			stats.Failed = g.all
		}
	}
	return stats, nil
}

func (o *Outbox) meter() metric.Meter {
	return o.config.MeterProvider.Meter("github.com/warren/warren")
}

// observe reports Stats as metrics until stop is called.
func (o *Outbox) observe() (stop func()) {
	meter, table := o.meter(), attribute.String("warren.outbox.table", o.store.sql("{outbox}"))
	backlog, err1 := meter.Int64ObservableGauge("warren.outbox.backlog",
		metric.WithUnit("{message}"), metric.WithDescription("Messages in the outbox that are not sent yet, by status."))
	age, err2 := meter.Float64ObservableGauge("warren.outbox.age",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest pending message has been due."))
	callback, err3 := meter.RegisterCallback(func(ctx context.Context, to metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		stats, err := o.Stats(ctx)
		if err != nil {
			otel.Handle(err) // returned, it would cost the service all its other metrics
			return nil
		}
		for status, n := range map[string]int{pending: stats.Pending, "delayed": stats.Delayed, held: stats.Held, failed: stats.Failed} {
			to.ObserveInt64(backlog, int64(n), metric.WithAttributes(table, attribute.String("warren.outbox.status", status)))
		}
		to.ObserveFloat64(age, stats.Age.Seconds(), metric.WithAttributes(table))
		return nil
	}, backlog, age)
	if err := errors.Join(err1, err2, err3); err != nil {
		otel.Handle(err)
	}
	return func() {
		if callback != nil {
			_ = callback.Unregister() // it fails only if it was never registered
		}
	}
}
