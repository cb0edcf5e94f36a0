package broker

import "github.com/warren/warren/internal/brokerkit/shared"

// These functions are for Warren's own packages, which call them through internal/brokerkit.
func init() {
	shared.Apply = func(p Publisher, opts ...Option) (Config, Publisher) {
		o := gather(opts)
		return o.config, o.wrap(p, nil)
	}
	shared.Prepare = prepareOffline
	shared.Arrive = (*Delivery).arrive
}
