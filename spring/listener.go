package spring

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func readListener(rabbit key, c *Config) {
	listener := rabbit.at("listener")
	container := listener.at("simple")
	switch kind := listener.at("type"); kind.word() {
	case "", "simple":
		listener.at("direct").ignore("listener.type is simple")
		c.Listener.Concurrency = max(container.at("concurrency").count(), container.at("max-concurrency").count())
	case "direct":
		container.ignore("listener.type is direct")
		container = listener.at("direct")
		c.Listener.Concurrency = container.at("consumers-per-queue").count()
	default:
		kind.fail("only simple and direct listeners are read")
	}
	for _, name := range []string{"acknowledge-mode", "auto-startup", "concurrency", "default-requeue-rejected", "max-concurrency", "prefetch", "retry"} {
		listener.entry(name).ignore("since Boot 2 it belongs under listener.simple")
	}
	c.Listener.Prefetch = or(container.at("prefetch").number(0, math.MaxInt32), 0)
	c.Listener.Paused = !or(container.at("auto-startup").flag(), true)

	switch mode := container.at("acknowledge-mode"); mode.word() {
	case "", "auto":
	case "none", "manual":
		mode.ignore("the handler's error settles each message; warren.Ack acknowledges early")
	default:
		mode.fail("is not auto, manual or none")
	}

	rejected := container.at("default-requeue-rejected")
	requeues := or(rejected.flag(), true)
	if retry := container.at("retry"); or(retry.at("enabled").flag(), false) {
		c.Middleware.Retry = readRetry(retry)
	} else if retry.skip(); !requeues {
		c.Middleware.Retry.MaxAttempts = 1
	}
	if !requeues {
		warnOfKept(rejected, c.Topology)
	}
}

// readRetry keeps Spring's way of retrying: in the handler's place, in order.
func readRetry(retry key) middleware.RetryPolicy {
	interval := func(name string, unset time.Duration) time.Duration {
		d := or(retry.at(name).duration(time.Millisecond), unset)
		if d > topology.MaxDelay {
			retry.at(name).fail("is over the limit of %v", topology.MaxDelay)
		}
		return max(d, time.Millisecond)
	}
	p := middleware.RetryPolicy{
		InPlace:     true,
		MaxAttempts: 3,
		Initial:     interval("initial-interval", time.Second),
		Max:         interval("max-interval", 10*time.Second),
		Multiplier:  max(or(parsed(retry.at("multiplier"), settings.Float), 1), 1),
	}
	if attempts := retry.at("max-attempts").number(1, math.MaxInt32); attempts != nil {
		p.MaxAttempts = *attempts
		retry.at("max-retries").ignore("max-attempts is set too")
	} else if retries := retry.at("max-retries").number(0, math.MaxInt32-1); retries != nil {
		p.MaxAttempts = *retries + 1
	} else {
		retry.warn("sets no count, so Warren makes 3 attempts, as Boot 2 and 3 do; Boot 4 makes 4. Set max-attempts, or for Boot 4 max-retries")
	}
	if stateless := retry.at("stateless"); !or(stateless.flag(), true) {
		stateless.ignore("a message is retried without being given back to the broker")
	}
	return p
}

// warnOfKept names the queues whose failures Spring would drop.
func warnOfKept(rejected key, c topology.Config) {
	holdsDeadLetters := map[string]bool{}
	for _, q := range c.Queues {
		holdsDeadLetters[q.Name+c.DeadLetter.Postfix] = true
	}
	for _, id := range slices.Sorted(maps.Keys(c.Queues)) {
		if q := c.Queues[id]; !*q.DeadLetter && !holdsDeadLetters[q.Name] {
			rejected.warn("queue %q has no dead-letter queue, so a failed message stays in it; to drop one, return warren.Discard", q.Name)
		}
	}
}
