package warren

import (
	"log/slog"
	"time"
)

// Option configures a [Router].
type Option func(*Router)

// Logger sets where the router logs. The default is slog.Default().
func Logger(l *slog.Logger) Option { return func(r *Router) { r.logger = l } }

// DrainTimeout sets how long running handlers have to finish at shutdown before
// their contexts are cancelled. The default is 20 seconds.
func DrainTimeout(d time.Duration) Option { return func(r *Router) { r.drainTimeout = d } }

// MemoryLimit bounds the bytes of the messages that all of the router's routes hold
// together, though each may always hold one. The default is a quarter of GOMEMLIMIT,
// or 256 MiB if that is not set.
func MemoryLimit(bytes int64) Option { return func(r *Router) { r.memoryLimit = bytes } }

// RouteDefaults applies opts to every route, before the route's own.
func RouteDefaults(opts ...RouteOption) Option {
	return func(r *Router) { r.defaults = append(r.defaults, opts...) }
}

// RouteOption configures one route.
type RouteOption func(*routeConfig)

type routeConfig struct {
	concurrency int
	prefetch    int
	middleware  []Middleware
	key         func(*Message) string
	unpack      func(*Message) ([]*Message, error)
	paused      bool
}

// Concurrency sets how many messages, or batches, are handled at once. The
// default is one, in queue order. The queue's own Concurrency, if the topology
// gives it one, takes precedence.
func Concurrency(n int) RouteOption { return func(c *routeConfig) { c.concurrency = n } }

// Prefetch sets how many messages the route holds unacknowledged, as long as they
// fit the [MemoryLimit] and the consumer timeout and no other instance is idle.
// Without it, or with 0, the router sizes that window from handler time and body size.
func Prefetch(n int) RouteOption { return func(c *routeConfig) { c.prefetch = n } }

// With adds middleware to one route, inside that of [Router.Use].
func With(mw ...Middleware) RouteOption {
	return func(c *routeConfig) { c.middleware = append(c.middleware, mw...) }
}

// OrderBy keeps messages with the same key in queue order: none starts before the
// earlier ones have succeeded or been dead-lettered, across retries, restarts and
// instances. [Concurrency] applies across keys. Instances take turns on the queue,
// or share it if it has Partitions. The key function must be quick, safe to call
// from several goroutines, and leave m unchanged.
func OrderBy(key func(m *Message) string) RouteOption {
	return func(c *routeConfig) { c.key = key }
}

// Unpack handles a delivery as the messages packed in it. Each part goes
// through the middleware and is retried or dead-lettered by itself, and the
// delivery is acknowledged once all are settled. The split function must leave m
// unchanged, and returns no parts for a message that is not packed. Its error
// dead-letters the delivery. A part that has the delivery's id is given one of
// its own, the same at every redelivery.
func Unpack(split func(m *Message) ([]*Message, error)) RouteOption {
	return func(c *routeConfig) { c.unpack = split }
}

// Paused starts the route paused, until [Router.Resume].
func Paused() RouteOption { return func(c *routeConfig) { c.paused = true } }
