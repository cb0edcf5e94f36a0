package console

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/snapshot"
	"github.com/warren/warren/internal/display"
)

// change is a replay or discard of letters that a person was shown.
type change struct {
	*task
	console *Console
	subject subject
	risk    string // that the person is told of before confirming
	options deadletter.ReplayOptions

	refs   []snapshot.Ref // of the chosen letters, until it runs
	chosen int
	done   int

	// These belong to the task's goroutine.
	selection *deadletter.Selection
	removed   []snapshot.Ref // since the last progress
	report    deadletter.Report
}

func findChange(changes []*change, id string) *change {
	if i := slices.IndexFunc(changes, func(ch *change) bool { return ch.id == id }); i >= 0 {
		return changes[i]
	}
	return nil
}

func (ch *change) run(ctx context.Context, q deadletter.Queue) (err error) {
	if ch.selection == nil {
		ch.selection = &deadletter.Selection{}
		for _, ref := range ch.refs {
			ch.selection.Add(ref.String())
		}
	}
	q.Removed = func(l *deadletter.Letter) { ch.removed = append(ch.removed, snapshot.ParseRef(l.Ref())) }
	shown := deadletter.Filter{Only: ch.selection}
	if ch.action == actionDiscard {
		_, err = q.Discard(ctx, shown)
	} else {
		ch.report, err = q.Replay(ctx, shown, ch.options)
	}
	return err
}

func (ch *change) progressed() {
	if len(ch.removed) == 0 {
		return
	}
	q := ch.queue
	if q.snapshot != nil {
		q.snapshot.Remove(ch.removed)
	}
	q.depth.setExact(q.depth.messages - len(ch.removed))
	ch.done, ch.removed = ch.done+len(ch.removed), ch.removed[:0]
}

func (ch *change) finish() (outcome []string) {
	ch.progressed()
	ch.refs, ch.selection, ch.removed, ch.options.Edit = nil, nil, nil, nil
	say := func(format string, args ...any) { outcome = append(outcome, fmt.Sprintf(format, args...)) }

	did, to := "Replayed", ""
	if ch.action == actionDiscard {
		did = "Discarded"
	} else if ch.options.To != "" {
		to = " to " + display.Line(ch.options.To)
	}
	if ch.done == ch.chosen {
		say("%s %s%s.", did, display.Counted(ch.done, "letter"), to)
	} else {
		say("%s %s of %s%s.", did, display.Number(ch.done), display.Counted(ch.chosen, "letter"), to)
	}
	absent := ch.chosen - ch.done
	for _, reason := range slices.Sorted(maps.Keys(ch.report.Stayed)) {
		say("%s stayed: %s.", display.Number(ch.report.Stayed[reason]), display.Line(reason))
		absent -= ch.report.Stayed[reason]
	}
	if ch.state == stateDone && absent > 0 {
		say("%s had already left the queue.", display.Number(absent))
	}
	if ch.report.Unsure > 0 {
		say("Up to %s may now be in both queues.", display.Counted(ch.report.Unsure, "letter"))
	}
	if ch.action == actionDiscard && ch.state == stateFailed && ch.done > 0 {
		say("The last of them may be back in the queue.")
	}
	ch.log("warren: a console task has ended", "state", ch.state, "done", ch.done, "outcome", slices.Concat(outcome, ch.outcome))

	// The snapshot has letters that the queue has not, or the other way round.
	if stale := ch.state == stateDone && absent > 0 || ch.state == stateFailed && ch.done > 0; stale && ch.risk == "" {
		_ = ch.console.look(ch.queue, false) // it is refused only when the console is closing
	}
	return outcome
}

func (ch *change) log(message string, more ...any) {
	ch.console.logger.With(
		"task", ch.id, "action", ch.action, "queue", ch.queue.name, "user", ch.user, "letters", ch.chosen,
	).Log(context.Background(), slog.LevelInfo, message, more...)
}

func (ch *change) view(status broker.Status) taskView {
	v := ch.task.view(status)
	v.Chosen, v.Done, v.Whole = ch.chosen, ch.done, ch.state == stateDone && ch.done == ch.chosen
	return v
}
