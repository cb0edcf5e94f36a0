package warrentest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func Example() {
	// In a _test.go file, this is func TestBilling(t *testing.T).
	_ = func(t *testing.T) {
		warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
			r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"billing": {}}})
			r.Use(middleware.Standard()...)
			r.HandleFunc("billing", func(context.Context, *warren.Message) error { return errors.New("the bank is down") })
			b.Start(r)

			b.SendJSON("", "billing", "an order") // returns after five attempts, in no real time
			if len(b.Retried("billing")) != 4 || len(b.DeadLettered("billing")) != 1 {
				t.Error("want four retries and a dead letter")
			}
		})
	}
}
