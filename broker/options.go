package broker

import (
	"slices"

	"github.com/warren/warren/internal/settings"
)

// Option configures a broker. A [Config] is one, and [Use] and
// [ConnectInBackground] return one.
type Option interface{ apply(*options) }

// options is what a list of options adds up to.
type options struct {
	config       Config
	middleware   []PublishMiddleware
	inBackground bool
	disposable   bool
}

type optionFunc func(*options)

func (f optionFunc) apply(to *options) { f(to) }

func (c Config) apply(to *options) { to.config = settings.Fill(c, to.config) }

// Use wraps all that is sent in mw, the router's retry and dead-letter copies
// too. The first is outermost. The Publisher that each is given also has the
// Status method of a [Broker].
func Use(mw ...PublishMiddleware) Option {
	return optionFunc(func(o *options) { o.middleware = append(o.middleware, mw...) })
}

// ConnectInBackground has [Dial] return at once, so that a service can start
// before its broker. Publish and a router's Run wait, as in any outage. Why the
// Conn cannot connect, such as a wrong password, is in its Status and the log.
func ConnectInBackground() Option {
	return optionFunc(func(o *options) { o.inBackground = true })
}

func gather(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt.apply(&o)
	}
	return o
}

// wrap returns p inside the middleware, with the errors of every layer checked.
// The status is that of the broker behind p, and may be nil.
func (o options) wrap(p Publisher, status func() Status) Publisher {
	checked := &checkedPublisher{inner: p, status: status}
	for _, mw := range slices.Backward(o.middleware) {
		if inner := mw(checked); inner != Publisher(checked) {
			checked = &checkedPublisher{inner: inner, next: checked, status: status}
		}
	}
	return checked
}
