package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/wait"
)

var errLeaseLost = errors.New("the lease could not be renewed in time")

// lease is the right to send, which one relay has at a time. It expires by the
// database's clock, and its holder stops a little sooner by its own.
type lease struct {
	store  *store
	holder string
	length time.Duration
}

// take takes or renews the lease, and returns until when it can be relied on.
// That is zero if another relay has it.
func (l *lease) take(ctx context.Context) (until time.Time, err error) {
	asked := time.Now()
	n, err := l.store.exec(ctx, "UPDATE {lease} SET holder = ?, expires_at = {later} WHERE id = 1 AND (holder IN (?, '') OR expires_at < {now})",
		l.holder, l.length.Microseconds(), l.holder)
	if err == nil && n == 0 {
		n, err = l.store.exec(ctx, "{insert} INTO {lease} (id, holder, expires_at) VALUES (1, ?, {later}) {if new}", l.holder, l.length.Microseconds())
	}
	if n == 0 {
		return time.Time{}, err
	}
	return asked.Add(l.length * 9 / 10), nil
}

// keep renews the lease until leading ends or it is lost, and returns which. Only
// ctx cuts a renewal short, since that costs the connection.
func (l *lease) keep(ctx, leading context.Context, until time.Time) error {
	for pause := l.length / 4; ; {
		if !wait.Sleep(leading, min(pause, time.Until(until))) {
			return leading.Err()
		}
		valid, cancel := context.WithDeadline(ctx, until)
		renewed, err := l.take(valid)
		cancel()
		switch {
		case leading.Err() != nil:
			return leading.Err()
		case !renewed.IsZero():
			until, pause = renewed, l.length/4
		case err == nil || time.Now().After(until):
			return errors.Join(errLeaseLost, err)
		default:
			pause = l.length / 20
		}
	}
}

// giveUp spares the next relay the wait. If it fails, the lease expires.
func (l *lease) giveUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	_, _ = l.store.exec(ctx, "UPDATE {lease} SET holder = '' WHERE id = 1 AND holder = ?", l.holder)
}
