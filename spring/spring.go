// Package spring lets a Go service stand in for, or run beside, a Spring Boot
// service that uses rabbitmq-advanced-spring-boot-starter.
//
// [Load] reads the Java service's application.yml or application.properties as
// it is. The [Config] it returns declares the same exchanges, queues and
// bindings, and makes a connection and a router that speak the same wire format.
//
// The wire format needs no file: see [JSONMessage], [Decompress], and [Pack] and
// [Split], which carry many small messages in one.
package spring

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// Config is a Spring Boot configuration in Warren's terms. Change what you like
// before calling its methods.
type Config struct {
	// Topology holds the starter's objects, under the file's ids. The id of a
	// dead-letter queue is its name.
	Topology topology.Config

	// Broker holds the connection settings that the file states.
	Broker broker.Config

	// Middleware holds the info headers and the retry policy.
	Middleware middleware.Config

	Listener Listener

	// Warnings lists what Warren cannot honour, and objects that can lose
	// messages. [Load] has logged them.
	Warnings []Warning
}

// Listener holds the defaults of every route. The zero value means Warren's own.
type Listener struct {
	Concurrency int
	Prefetch    int // for each concurrent handler, as in Spring
	Paused      bool
}

// Dial connects with the file's settings and then opts. What it publishes has
// the starter's headers. Middleware in opts, such as [Pack], comes before that.
func (c *Config) Dial(ctx context.Context, opts ...broker.Option) (*broker.Conn, error) {
	outgoing := broker.Use(middleware.Outgoing(c.Middleware)...)
	return broker.Dial(ctx, "", slices.Concat([]broker.Option{c.Broker}, opts, []broker.Option{outgoing})...)
}

// NewRouter returns a router that lacks only its handlers. It has the file's
// topology and listener settings, [middleware.Standard] with the file's retry
// policy, [Split] and [Decompress], and the requeue command if that is enabled.
func (c *Config) NewRouter(b broker.Broker, opts ...warren.Option) *warren.Router {
	concurrency := cmp.Or(c.Listener.Concurrency, 1)
	defaults := []warren.RouteOption{
		warren.Unpack(Split),
		warren.Concurrency(concurrency),
		warren.Prefetch(min(c.Listener.Prefetch*concurrency, math.MaxUint16)),
	}
	if c.Listener.Paused {
		defaults = append(defaults, warren.Paused())
	}
	r := warren.NewRouter(b, c.Topology, append([]warren.Option{warren.RouteDefaults(defaults...)}, opts...)...)
	r.Use(middleware.Standard(c.Middleware)...)
	r.Use(Decompress(DefaultMaxDecompressed))
	deadletter.Mount(r)
	return r
}

// Option configures [Load].
type Option func(*options)

type options struct {
	properties [][2]string
	log        *slog.Logger
}

// Property sets a property as Boot's command line does, over the files and the
// environment. Property("spring.profiles.active", "prod") picks a profile.
func Property(key, value string) Option {
	return func(o *options) { o.properties = append(o.properties, [2]string{key, value}) }
}

// Logger sets where [Load] logs its warnings. The default is slog.Default().
func Logger(l *slog.Logger) Option { return func(o *options) { o.log = l } }

// Load reads a Spring Boot configuration. The path names a YAML or .properties
// file, or a directory with an application.yml or application.properties. Like
// Boot, it also reads the files of the same name and of the active profiles,
// beside it and in config/, and the environment. Naming application-prod.yml
// activates the profile prod. Each file may be up to 4 MiB.
//
// It reads rabbitmq.auto-config and spring.rabbitmq, and ignores the rest. The
// error lists the mistakes, each with its line and key.
func Load(path string, opts ...Option) (*Config, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	s, err := loadEnvironment(path, o.properties)
	if err != nil {
		return nil, err
	}
	var c Config
	rabbit, auto := s.key("spring", "rabbitmq"), s.key("rabbitmq", "auto-config")
	c.Broker = readConnection(rabbit)
	c.Topology, c.Middleware.Info = readAutoConfig(auto)
	readListener(rabbit, &c)
	warnOfPublishing(rabbit)
	if err := s.errs.Err(); err != nil {
		return nil, err
	}
	warnOfUnread(rabbit, auto)
	if !rabbit.exists() && !auto.exists() {
		auto.warn("is not set, and nor is spring.rabbitmq, so there is no topology and the broker is localhost")
	}
	c.Warnings = s.warnings
	for _, w := range c.Warnings {
		cmp.Or(o.log, slog.Default()).Warn("warren: "+w.Problem, "setting", w.Key, "source", w.Source)
	}
	return &c, nil
}
