package page

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
)

type Order struct{ ID, Card string }

func routes(r *warren.Router) {
	r.Use(middleware.Standard()...)

	r.Handle("billing", warren.JSON(func(ctx context.Context, o Order) error {
		slog.InfoContext(ctx, "charging", "order", o.ID, "attempt", warren.MessageFrom(ctx).Attempt)
		if o.Card == "" {
			return warren.Permanent(errors.New("no card"))
		}
		return nil
	}), warren.Concurrency(8))

	r.HandleFunc("audit", func(ctx context.Context, m *warren.Message) error {
		_, err := os.Stdout.Write(m.Body)
		return err
	})
}
