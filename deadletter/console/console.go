// Package console is a web page for finding, understanding and mending dead
// letters. It is embedded, and loads nothing from elsewhere.
//
// A look reads a queue once, into a snapshot that all viewers share. Looks, replays
// and discards are tasks of the [Console]: a request starts one and returns at
// once, and every page polls for how it is going.
package console

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// Console is the page and the server behind it.
type Console struct {
	broker   broker.Broker
	logger   *slog.Logger
	userOf   func(*http.Request) string
	readOnly bool
	handler  http.Handler

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards what follows, and all that changes in a queue or a task.
	mu        sync.Mutex
	queues    []*queue // sorted by name
	proposals []*change
	changes   []*change // that have been started, the oldest first
	counting  *depthCount
}

// Option adjusts a [Console].
type Option func(*Console)

// ReadOnly lets people read, search and export letters, and change nothing.
func ReadOnly() Option { return func(c *Console) { c.readOnly = true } }

// User tells the console who has made a request. It logs that name with each
// replay and discard, and shows it to the other viewers.
func User(of func(*http.Request) string) Option { return func(c *Console) { c.userOf = of } }

// Logger sets where replays and discards are logged. The default is [slog.Default].
func Logger(l *slog.Logger) Option { return func(c *Console) { c.logger = l } }

// New returns the console for the queues of plan. It opens only their dead-letter
// queues, and only for a POST from its own page.
//
// It has no login of its own, and shows message bodies: put it behind yours. To
// serve it below the root, use [http.StripPrefix] and a path that ends in a slash.
func New(b broker.Broker, plan *topology.Plan, opts ...Option) *Console {
	c := &Console{broker: b, logger: slog.Default(), userOf: func(*http.Request) string { return "" }, queues: queuesOf(plan)}
	for _, opt := range opts {
		opt(c)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.handler = c.routes()
	return c
}

// Close stops the tasks under way, waits for them to give their letters back, and
// deletes the snapshots. Call it before closing the broker. It always returns nil.
func (c *Console) Close() error {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range c.queues {
		q.dropSnapshot()
	}
	return nil
}

// spawn runs f on a goroutine that Close waits for. The caller holds mu.
func (c *Console) spawn(f func()) error {
	if c.ctx.Err() != nil {
		return refusal(http.StatusServiceUnavailable, "The console is shutting down.")
	}
	c.running.Go(f)
	return nil
}
