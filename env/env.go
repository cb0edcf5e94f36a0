// Package env reads all of a service's settings from the environment in one
// call: AMQP_URL, and the WARREN_* variables of the connection, the topology
// and the middleware.
package env

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// Config is what the environment says. Change what you like before calling its methods.
type Config struct {
	// URL is the value of AMQP_URL. It is empty if that is not set.
	URL broker.Secret

	// Broker holds the WARREN_BROKER_* variables, which override the URL.
	Broker broker.Config

	// Topology is the one given to [Load], overridden by the environment.
	Topology topology.Config

	// Middleware holds the retry policy and the info headers.
	Middleware middleware.Config
}

// Load reads the environment over the topology that the program states, which
// may be empty. It does what [broker.FromEnv], [topology.Config.WithEnv] and
// [middleware.FromEnv] do, and its error lists the mistakes that any of them finds.
// A WARREN_* variable that is like no setting gets a warning in the default log.
func Load(ctx context.Context, base topology.Config) (*Config, error) {
	url := strings.TrimSpace(os.Getenv("AMQP_URL"))
	c := &Config{URL: broker.Secret(url)}
	var urlErr, brokerErr, topologyErr, middlewareErr error
	if err := settings.CheckQuotes(url); err != nil {
		urlErr = fmt.Errorf("AMQP_URL: %w", settings.WithoutValue(err))
	}
	c.Broker, brokerErr = broker.FromEnv(ctx)
	c.Topology, topologyErr = base.WithEnv(ctx)
	c.Middleware, middlewareErr = middleware.FromEnv(ctx)
	if err := settings.JoinOnce(urlErr, brokerErr, topologyErr, middlewareErr); err != nil {
		return nil, err
	}
	for _, name := range settings.Strays() {
		slog.WarnContext(ctx, "warren: no setting has the name of this variable", "variable", name)
	}
	return c, nil
}

// Dial connects with c's settings and then opts. What it publishes passes
// through any middleware in opts, and then [middleware.Outgoing].
func (c *Config) Dial(ctx context.Context, opts ...broker.Option) (*broker.Conn, error) {
	outgoing := broker.Use(middleware.Outgoing(c.Middleware)...)
	return broker.Dial(ctx, string(c.URL), slices.Concat([]broker.Option{c.Broker}, opts, []broker.Option{outgoing})...)
}

// NewRouter returns a router that lacks only its handlers. It has c's topology,
// [middleware.Standard] with c's retry policy, and the requeue command if the
// topology names one.
func (c *Config) NewRouter(b broker.Broker, opts ...warren.Option) *warren.Router {
	r := warren.NewRouter(b, c.Topology, opts...)
	r.Use(middleware.Standard(c.Middleware)...)
	deadletter.Mount(r)
	return r
}
