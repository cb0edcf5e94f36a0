// Package middleware holds Warren's middleware, for deliveries and for publishing.
//
// Most services need just [Standard] on their router and [Outgoing] on their
// broker. Each is an ordinary [warren.Middleware] or [broker.PublishMiddleware],
// so you can reorder them, leave some out, or put your own among them.
package middleware

import (
	"context"
	"maps"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/settings"
)

// Config holds the settings of [Standard] and [Outgoing], and is an option of
// both. The zero value works. A later Config overrides what it sets.
type Config struct {
	// Retry is the retry policy.
	Retry RetryPolicy `env:", prefix=RETRY_"`

	// RejectFailures has the broker dead-letter a final failure; see [RejectFailures].
	RejectFailures bool `env:"REJECT_FAILURES"`

	// Exceptions lists the handlers of final failures; see [Exceptions].
	Exceptions []ExceptionHandler

	// Info is sent with every message; see [SendInfo].
	Info map[string]string `env:"INFO_HEADERS, separator=="`

	// Telemetry says where traces and metrics go.
	Telemetry Telemetry
}

// StandardOption configures [Standard]. A [Config] is one, and so is a [RetryPolicy].
// An [ExceptionHandler] is one too, and runs before those of the Config.
type StandardOption interface{ standard() Config }

// OutgoingOption configures [Outgoing]. A [Config] is one.
type OutgoingOption interface{ outgoing() Config }

func (c Config) standard() Config           { return c }
func (c Config) outgoing() Config           { return c }
func (h ExceptionHandler) standard() Config { return Config{Exceptions: []ExceptionHandler{h}} }
func (p RetryPolicy) standard() Config      { return Config{Retry: p} }

// FromEnv reads a Config from variables such as WARREN_RETRY_MAX_ATTEMPTS and
// WARREN_INFO_HEADERS=team=billing,region=eu.
func FromEnv(ctx context.Context) (Config, error) {
	env := settings.NewEnv(settings.Middleware)
	var c Config
	env.Read(ctx, "WARREN_", &c)
	if err := env.Err(); err != nil {
		return Config{}, err
	}
	return c, c.Retry.check()
}

// Standard returns the delivery chain, outermost first: [Info], [Correlation],
// [Tracing], [DeadLetter], [Exceptions], [Retry] and [Recover]. So a panic is
// retried like any error, and middleware added after it runs once an attempt.
// It warns at the start if the router's broker lacks [Outgoing].
func Standard(opts ...StandardOption) []warren.Middleware {
	var c Config
	var handlers []ExceptionHandler
	for _, opt := range opts {
		if _, adds := opt.(ExceptionHandler); adds {
			handlers = append(handlers, opt.standard().Exceptions...)
		} else {
			c = settings.Fill(opt.standard(), c)
		}
	}
	final := DeadLetter()
	if c.RejectFailures {
		final = RejectFailures()
	}
	return []warren.Middleware{
		Info(), expectingOutgoing(Correlation()), Tracing(c.Telemetry), final,
		Exceptions(append(handlers, c.Exceptions...)...), Retry(c.Retry), Recover(),
	}
}

// Outgoing returns the publishing chain, outermost first: [SendInfo],
// [SendCorrelation] and [SendTracing].
func Outgoing(opts ...OutgoingOption) []broker.PublishMiddleware {
	var c Config
	for _, opt := range opts {
		c = settings.Fill(opt.outgoing(), c)
	}
	return []broker.PublishMiddleware{SendInfo(c.Info), SendCorrelation(), SendTracing(c.Telemetry)}
}

// edited returns copies of msgs, with headers of their own, as edit left them.
func edited(msgs []*broker.Message, edit func(i int, m *broker.Message)) []*broker.Message {
	copies, out := make([]broker.Message, len(msgs)), make([]*broker.Message, len(msgs))
	for i, m := range msgs {
		if m == nil {
			continue // the broker reports it
		}
		copies[i] = *m
		copies[i].Headers = make(map[string]any, len(m.Headers)+1)
		maps.Copy(copies[i].Headers, m.Headers)
		out[i] = &copies[i]
		edit(i, out[i])
	}
	return out
}

// isCopy reports whether m is a retry, dead letter or replay of an earlier
// message, whose sender's marks it keeps.
func isCopy(m *broker.Message) bool {
	_, ok := m.Headers[broker.HeaderOriginalQueue]
	return ok && m.Queue == ""
}
