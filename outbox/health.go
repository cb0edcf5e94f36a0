package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wait"
)

const (
	healthEvery   = 2 * time.Second
	healthTimeout = 5 * time.Second

	// stalledAfter is how long a row may be due before the relay counts as stalled.
	stalledAfter = 10 * time.Second
)

// monitor reports the outbox's health until serving ends. It reads the table, so
// a relay that stands by says the same as the one that sends.
func (r *relay) monitor(serving context.Context) {
	for r.reportHealth(); wait.Sleep(serving, healthEvery); {
		r.reportHealth()
	}
}

func (r *relay) reportHealth() {
	ctx, cancel := context.WithTimeout(r.work, healthTimeout)
	defer cancel()
	problems, err := r.store.problems(ctx)
	if err != nil {
		problems = append(problems, fmt.Errorf("the outbox cannot be read: %w", err))
	}
	warren.ReportHealth(r.running, r.store.sql("{outbox}"), errors.Join(problems...))
}

// problems says what keeps messages from being sent. Unlike Stats, it reads neither
// the whole backlog nor the rows that are scheduled for later.
func (s *store) problems(ctx context.Context) (problems []error, err error) {
	failed, err := read(ctx, s, column[int], "SELECT count(*) FROM {outbox} {by failed} WHERE status = 'failed'")
	if err != nil {
		return nil, err
	}
	if failed[0] > 0 {
		problems = append(problems, fmt.Errorf("%d message(s) have failed; see `warren outbox failed`", failed[0]))
	}

	next, _, err := s.untilNextAttempt(ctx)
	if waited := -next; waited > stalledAfter {
		return append(problems, fmt.Errorf("the relay is stalled or behind: a message has waited %v to be sent", waited.Round(time.Second))), nil
	} else if err != nil {
		return problems, err
	}

	retrying, err := read(ctx, s, func(r *row) []any { return []any{&r.exchange, &r.routingKey, &r.lastError} },
		`SELECT exchange, routing_key, last_error FROM {outbox} {by time}
		WHERE status = 'pending' AND attempt_at <= {later} AND last_error <> '' ORDER BY attempt_at LIMIT 1`, 2*maxPause.Microseconds())
	for _, r := range retrying {
		problems = append(problems, fmt.Errorf("messages to exchange %q with key %q are being retried: %s", r.exchange, r.routingKey, r.lastError))
	}
	return problems, err
}
