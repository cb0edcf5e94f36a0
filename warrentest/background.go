package warrentest

import (
	"context"
	"maps"
	"slices"
)

// WaitAlsoFor has [Broker.Wait] cover work that the broker cannot see, until remove
// is called. The function returns an error that says what is left to do, or nil.
// An outbox relay that sends to b adds itself.
func (b *Broker) WaitAlsoFor(unfinished func(context.Context) error) (remove func()) {
	b.update(func() { b.background[&unfinished] = true })
	return func() { b.update(func() { delete(b.background, &unfinished) }) }
}

// inBackground finds work that was added by WaitAlsoFor.
func (b *Broker) inBackground(ctx context.Context) *work {
	var checks []*func(context.Context) error
	b.locked(func() { checks = slices.Collect(maps.Keys(b.background)) })
	for _, unfinished := range checks {
		if err := (*unfinished)(ctx); err != nil {
			return &work{what: err.Error()}
		}
	}
	return nil
}
