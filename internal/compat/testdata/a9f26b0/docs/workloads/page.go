package page

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
)

type OrderPlaced struct{ ID string }
type Refund struct{ Cents int }

func placed(ctx context.Context, o OrderPlaced) error { return nil }
func refunded(ctx context.Context, r Refund) error    { return nil }

func mountBilling(r *warren.Router) {
	var mux warren.Mux
	mux.Type("com.shop.Refund", warren.JSON(refunded))
	mux.Key("order.*.placed", warren.JSON(placed))
	r.Handle("billing", &mux)
}

func mountNames(r *warren.Router) {
	r.Handle("names", warren.Decode(proto.Unmarshal, func(ctx context.Context, name *wrapperspb.StringValue) error {
		slog.InfoContext(ctx, "hello", "name", name.GetValue())
		return nil
	}))
}

func mountClicks(r *warren.Router, insert func(context.Context, [][]byte) error) {
	r.HandleBatch("clicks", warren.Batch{Size: 500, Wait: time.Second}, func(ctx context.Context, msgs []*warren.Message) error {
		var rows [][]byte
		failed := warren.BatchError{}
		for i, m := range msgs {
			if json.Valid(m.Body) {
				rows = append(rows, m.Body)
			} else {
				failed[i] = warren.Permanent(errors.New("not JSON"))
			}
		}
		if err := insert(ctx, rows); err != nil {
			return err // fails them all
		}
		return failed // fails those that it names, if any
	})
}

func mountAccounts(r *warren.Router, h warren.Handler) {
	account := func(m *warren.Message) string { return m.RoutingKey }
	r.Handle("accounts", h, warren.Concurrency(64), warren.OrderBy(account))
}

func transcode(ctx context.Context, m *warren.Message) error {
	if err := warren.Ack(ctx); err != nil {
		return err // the broker will deliver it again
	}
	// Hours of work.
	return nil
}

func lines(m *warren.Message) (parts []*warren.Message, err error) {
	if m.ContentType != "application/jsonl" {
		return nil, nil // not packed
	}
	for line := range bytes.Lines(m.Body) {
		part := *m
		part.ContentType, part.Body = "application/json", line
		parts = append(parts, &part)
	}
	return parts, nil
}

func mountEvents(r *warren.Router, h warren.Handler) { r.Handle("events", h, warren.Unpack(lines)) }

func mountPayments(r *warren.Router, db *sql.DB, h warren.Handler) {
	r.Use(middleware.Standard()...)
	r.Handle("payments", h, warren.Concurrency(16), warren.With(
		middleware.Breaker(middleware.BreakerPolicy{Name: "ledger", Ping: db.PingContext}),
		middleware.RateLimit(rate.NewLimiter(200, 20)),
		middleware.Timeout(5*time.Second),
	))
}
