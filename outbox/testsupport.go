package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// clockIsFake reports whether the caller runs inside testing/synctest, whose
// clock alone has no monotonic reading. The outbox then goes by that clock in
// place of the database's.
func clockIsFake() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading
}

// skipIdleTime returns when there may be something to send. It is for a fake clock,
// on which the relay gives up its lease and stops polling while it is idle, so
// that an hour passes in a few queries. It still looks at growing intervals, for
// rows that another Outbox value has written.
func (r *relay) skipIdleTime() {
	for pause := r.config.Poll; r.running.Err() == nil; pause += pause / 2 {
		r.reportHealth()
		next, anyPending, err := r.store.untilNextAttempt(r.work)
		switch {
		case err != nil || anyPending && next <= 0:
			r.sleep(r.config.Poll) // another relay may be busy with it
			return
		case anyPending && next <= pause:
			r.sleep(next)
			return
		case r.sleep(pause):
			return
		}
	}
}

// testBroker is the broker of package warrentest, whose Wait covers the relay.
type testBroker interface {
	WaitAlsoFor(unfinished func(context.Context) error) (remove func())
}

// unfinishedWork says what the relay is still to send, or returns nil. It leaves out
// messages that are scheduled for later, and those that keep failing.
func (r *relay) unfinishedWork(ctx context.Context) error {
	const (
		aboutDue = 100 * time.Millisecond
		retrying = 5 * time.Second // long enough for three attempts
	)
	// Between the statements of a round, rows that are next may still be held.
	if r.inRound.Load() {
		return errors.New("the outbox relay is sending")
	}
	counts, err := read(ctx, r.store, column[int], `SELECT count(*) FROM {outbox} {by time} WHERE status = 'pending'
		AND (attempt_at <= {later} OR last_error <> '' AND due_at > {later})`, aboutDue.Microseconds(), -retrying.Microseconds())
	if err != nil {
		return fmt.Errorf("the outbox cannot be read: %w", err)
	}
	if counts[0] == 0 {
		return nil
	}
	r.wake()
	return fmt.Errorf("the outbox has %d messages to send", counts[0])
}
