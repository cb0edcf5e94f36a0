package warren

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	sweepEvery  = 5 * time.Second // or longer, to keep sweeps to a fiftieth of the time
	rebindEvery = 6               // sweeps
)

// keeper declares again what goes missing while the router runs. The broker
// does not announce a deleted exchange or binding, so it looks regularly, and
// at once when a route has met trouble.
type keeper struct {
	nudges   chan struct{}
	problem  atomic.Pointer[string] // what the last sweep could not mend
	sweeping sync.RWMutex           // locked during a sweep
}

func (k *keeper) nudge() {
	select {
	case k.nudges <- struct{}{}:
	default:
	}
}

func (k *keeper) run(ctx context.Context, plan *topology.Plan, b broker.Broker, log *slog.Logger) {
	timer := time.NewTimer(sweepEvery)
	defer timer.Stop()
	// In process nothing goes missing unnoticed, except by expiring. Sweeps would
	// only slow a test whose fake clock runs through days.
	unannounced := !b.Status().InProcess || slices.ContainsFunc(plan.Queues, func(q topology.QueueSpec) bool {
		return q.Arguments["x-expires"] != nil
	})
	for sweep := 1; ; sweep++ {
		if !unannounced && k.problem.Load() == nil {
			timer.Stop()
		}
		rebind := sweep%rebindEvery == 0 || k.problem.Load() != nil
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-k.nudges:
			rebind = true
		}
		connected, start := b.Status(), time.Now()
		k.sweeping.Lock()
		restored, err := plan.Repair(ctx, b, rebind)
		k.sweeping.Unlock()
		if ctx.Err() != nil {
			return
		}
		took := time.Since(start)
		if now := b.Status(); !connected.Connected || now.Reconnects != connected.Reconnects {
			took = 0 // it was waiting, not working
		}
		k.report(log, restored, err)
		timer.Reset(min(max(sweepEvery, 50*took), time.Minute))
		wait.Sleep(ctx, min(max(100*time.Millisecond, 2*took), time.Second))
	}
}

func (k *keeper) report(log *slog.Logger, restored []string, err error) {
	if len(restored) > 0 {
		log.Warn("warren: declared again what had gone missing", "names", restored)
	}
	if err == nil {
		k.problem.Store(nil)
		return
	}
	problem := brief(err)
	if known := k.problem.Swap(&problem); known == nil || *known != problem {
		log.Error("warren: the topology is incomplete", "error", problem)
	}
}
