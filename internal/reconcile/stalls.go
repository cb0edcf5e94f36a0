package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	// The pause between rounds of checks is five times what a round takes, within these bounds.
	minCheckPause, maxCheckPause = 3 * time.Second, 10 * time.Second

	// stallAfter is how long a queue may fail to answer. An election takes less.
	stallAfter = 10 * time.Second

	// refusalPause is how long the broker is left alone after it has refused
	// something, since it logs each refusal.
	refusalPause = 5 * time.Minute

	sourceStalls = "stalls"
)

// stallWatch asks every queue in turn whether it answers. A quorum queue that has
// lost its leader or its majority looks like an idle one to everything else.
type stallWatch struct {
	*Reconciler
	silentSince map[string]time.Time // by queue
	refusedAt   map[string]time.Time // by queue
}

func (r *Reconciler) watchForStalls(ctx context.Context) {
	w := stallWatch{r, map[string]time.Time{}, map[string]time.Time{}}
	warned := false
	for pause := minCheckPause; wait.Sleep(ctx, pause); {
		start := time.Now()
		err := w.checkAll(ctx)
		switch {
		case err != nil && !warned:
			r.log.Warn("warren: cannot check whether the queues answer, so health may miss a stall", "error", err)
			fallthrough
		case err != nil:
			pause, warned = time.Minute, true
		case len(w.silentSince) > 0:
			pause = minCheckPause
		default:
			pause = min(max(5*time.Since(start), minCheckPause), maxCheckPause)
		}
	}
}

// checkAll returns an error if the broker allows no checks at all.
func (w stallWatch) checkAll(ctx context.Context) error {
	queues := w.queues(topology.RoleWork, topology.RolePartition, topology.RoleDeadLetter, topology.RoleDelay)
	maps.DeleteFunc(w.refusedAt, func(_ string, at time.Time) bool { return time.Since(at) > refusalPause })
	maps.DeleteFunc(w.silentSince, func(name string, _ time.Time) bool {
		return !slices.ContainsFunc(queues, func(q topology.QueueSpec) bool { return q.Name == name })
	})
	defer w.report()
	for _, q := range queues {
		if _, refused := w.refusedAt[q.Name]; refused {
			continue
		}
		stayedConnected, start := w.watchConnection(), time.Now()
		err := w.check(ctx, q)
		switch {
		case ctx.Err() != nil, !stayedConnected(): // an outage shows in health by itself
			return nil
		case errors.Is(err, errors.ErrUnsupported):
			clear(w.silentSince)
			return err
		case errors.Is(err, topology.ErrAccessRefused):
			w.refusedAt[q.Name] = start
			fallthrough
		case err == nil, errors.Is(err, topology.ErrNotFound): // a missing queue is left to the sweeps
			delete(w.silentSince, q.Name)
		default:
			w.noteSilent(q.Name, start)
		}
	}
	return nil
}

// check waits for the answer however long it takes, and reports the stall meanwhile.
// A request that went to a frozen node stays unanswered after the queue has a new
// leader. So do those by which the broker moves retries, and for just as long.
func (w stallWatch) check(ctx context.Context, q topology.QueueSpec) error {
	stayedConnected, start := w.watchConnection(), time.Now()
	answer := make(chan error)
	go func() { answer <- w.broker.CheckQueue(ctx, q) }()
	select {
	case err := <-answer:
		return err
	case <-time.After(stallAfter):
	}
	if stayedConnected() {
		w.noteSilent(q.Name, start)
	}
	return <-answer
}

func (w stallWatch) noteSilent(queue string, since time.Time) {
	if _, known := w.silentSince[queue]; !known {
		w.silentSince[queue] = since
	}
	w.report()
}

func (w stallWatch) report() {
	var stalled []string
	for name, since := range w.silentSince {
		if time.Since(since) >= stallAfter {
			stalled = append(stalled, name)
		}
	}
	if len(stalled) == 0 {
		if w.problems.set(sourceStalls, "") {
			w.log.Info("warren: the queues answer again")
		}
		return
	}
	if problem := describeStall(stalled); w.problems.set(sourceStalls, problem) {
		w.log.Error("warren: a queue does not answer", "error", problem)
	}
}

func describeStall(queues []string) string {
	const maxNamed = 5
	slices.Sort(queues)
	subject := fmt.Sprintf("queue %q does", queues[0])
	if len(queues) > maxNamed {
		subject = fmt.Sprintf("queues %q and %d more do", queues[:maxNamed], len(queues)-maxNamed)
	} else if len(queues) > 1 {
		subject = fmt.Sprintf("queues %q do", queues)
	}
	return subject + " not answer, so messages and retries may be held up. " +
		"If nodes are down, frozen or cut off (see rabbitmqctl cluster_status), bring them back: a quorum queue needs a majority. " +
		"If all are up and the queue has no leader (see rabbitmq-queues quorum_status), remove it with rabbitmqctl delete_queue; " +
		"what it holds is lost, and Warren declares it again"
}
