package topology

import (
	"context"
	"errors"
	"slices"
)

// removeHalfLadder deletes the delay ladder's queues if the declaration that had
// these findings began the ladder and met the broker's limit before finishing it.
// They could hold no message, and would use up what the limit allows.
func removeHalfLadder(ctx context.Context, d Declarer, findings []Finding) {
	shared := ladderPlan().Queues
	findings = slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool {
		return f.Kind != "queue" || !slices.ContainsFunc(shared, func(q QueueSpec) bool { return q.Name == f.Name })
	})
	existed := slices.ContainsFunc(findings, func(f Finding) bool { return f.Status != Missing })
	if existed || !slices.ContainsFunc(findings, func(f Finding) bool { return errors.Is(f.Err, ErrLimit) }) {
		return
	}
	each(findings, func(_ int, f Finding) {
		if f.Err == nil {
			_ = d.DeleteEmptyQueue(ctx, f.Name) // the error worth reporting is the limit
		}
	})
}
