package warren_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func TestTaskReportsItsHealth(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		r, start := warren.NewRouter(b, topology.Config{}), time.Now()
		r.Go(func(ctx context.Context) error {
			for _, problem := range []error{errors.New("slow"), errors.New("slower"), nil} {
				warren.ReportHealth(ctx, "export", problem)
				time.Sleep(time.Minute)
			}
			return nil
		})
		b.Start(r)
		warren.ReportHealth(t.Context(), "not a task", errors.New("ignored"))
		time.Sleep(30 * time.Second)
		for _, want := range []struct {
			problem string
			since   time.Duration
		}{{"slow", 0}, {"slower", 0}, {"", 2 * time.Minute}} {
			h := r.Health()
			if !h.Ready || len(h.Tasks) != 1 || h.Tasks[0].Problem != want.problem || h.Tasks[0].Since.Sub(start).Round(time.Minute) != want.since {
				t.Errorf("ready is %v and the tasks are %+v, want %+v", h.Ready, h.Tasks, want)
			}
			time.Sleep(time.Minute)
		}
	})
}
