package page

import (
	"context"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology/file"
)

func serve(ctx context.Context, billing warren.Handler) error {
	c, err := file.Load("warren.yml")
	if err != nil {
		return err
	}
	outgoing := middleware.Outgoing(middleware.Config{Info: c.Info})
	b, err := broker.Dial(ctx, os.Getenv("AMQP_URL"), broker.Use(outgoing...))
	if err != nil {
		return err
	}
	defer b.Close()

	r := warren.NewRouter(b, c.Topology)
	r.Use(middleware.Standard()...)
	r.Handle("billing", billing)
	return r.Run(ctx)
}
