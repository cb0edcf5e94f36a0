package deadletter

import (
	"context"
	"time"
)

// ReplayHolding is Replay with another limit on how long one pass lasts.
func (q Queue) ReplayHolding(ctx context.Context, f Filter, opts ReplayOptions, hold time.Duration) (Report, error) {
	r := &replay{ReplayOptions: opts, hold: hold}
	err := r.run(ctx, q, f)
	return r.Report, err
}
