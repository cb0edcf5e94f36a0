// Package rabbittest connects Warren's own tests to a real broker.
package rabbittest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

// Patience bounds every wait. It is long because it matters only when a test fails.
const Patience = time.Minute

// URL returns the broker under test. Without one the test is skipped, except in
// CI, where it fails.
func URL(t testing.TB) string {
	t.Helper()
	url := os.Getenv("AMQP_URL")
	if url == "" {
		Skip(t, "needs RabbitMQ: set AMQP_URL, or install rabbitmq-server (3.13 or later) or micromamba, and run `go run ./internal/cmd/test`")
	}
	return url
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Logger logs to the test's output.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// sharedBroker is the one that all tests share, and that none may kill.
var sharedBroker, _ = amqp.ParseURI(os.Getenv("AMQP_URL"))

// Dial connects to url until the test ends.
func Dial(t testing.TB, url string, opts ...broker.Option) *broker.Conn {
	t.Helper()
	if to, err := amqp.ParseURI(url); err == nil && to.Host == sharedBroker.Host && to.Port == sharedBroker.Port {
		opts = append([]broker.Option{broker.Disposable()}, opts...)
	}
	conn, err := broker.Dial(t.Context(), url, append([]broker.Option{broker.Config{Logger: Logger(t)}}, opts...)...)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Plain returns a channel of the plain client, in confirm mode.
func Plain(t testing.TB, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	Must(t, err)
	Must(t, ch.Confirm(false))
	return ch
}

// Name returns a name that no other test uses. When the test ends it deletes the
// exchange and queue of that name, and the queue's dead-letter and delay queues.
func Name(t testing.TB) string {
	t.Helper()
	url, name := URL(t), "test."+strings.ToLower(rand.Text()[:10])
	t.Cleanup(func() {
		conn, err := amqp.Dial(url)
		if err != nil {
			return
		}
		defer conn.Close()
		if ch, err := conn.Channel(); err == nil {
			for _, queue := range []string{ladder.ExitName(name), name + ".dlq", name} {
				_, _ = ch.QueueDelete(queue, false, false, false)
			}
			_ = ch.ExchangeDelete(name, false, false)
		}
	})
	return name
}

// Eventually waits until cond is true.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(Patience):
		t.Fatal("timed out waiting on a channel")
		panic("unreachable")
	}
}

// AwaitDepth waits until n messages are ready in queue.
func AwaitDepth(t testing.TB, b topology.Declarer, queue string, n int) {
	t.Helper()
	var state topology.QueueState
	var err error
	defer func() {
		if t.Failed() {
			t.Logf("%s: want %d messages, last saw %+v, error %v", queue, n, state, err)
		}
	}()
	Eventually(t, "the queue has its depth", func() bool {
		state, err = b.InspectQueue(t.Context(), queue)
		return err == nil && state.Messages == n
	})
}

// Take waits for n messages in queue, and removes and returns them.
func Take(t testing.TB, b broker.Broker, queue string, n int) []*broker.Message {
	t.Helper()
	browser, err := b.Browse(t.Context(), queue)
	Must(t, err)
	var taken []*broker.Message
	Eventually(t, "messages arrive in "+queue, func() bool {
		for len(taken) < n {
			d, err := browser.Next(t.Context())
			Must(t, err)
			if d == nil {
				return false
			}
			browser.Settle(d.Tag, broker.Ack)
			taken = append(taken, &d.Message)
		}
		return true
	})
	Must(t, browser.Close(t.Context()))
	return taken
}

// Runner is a router.
type Runner interface {
	Run(context.Context) error
	Ready() <-chan struct{}
}

// Run starts r and waits until it is ready. It runs until the test ends, or stop
// is called, which returns what Run did.
func Run(t testing.TB, r Runner) (stop func() error) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	done, asked := make(chan struct{}), false
	var err error
	go func() {
		defer close(done)
		err = r.Run(ctx)
	}()
	stop = func() error {
		cancel()
		<-done
		asked = true
		return err
	}
	t.Cleanup(func() {
		if !asked && stop() != nil {
			t.Errorf("Run: %v", err)
		}
	})
	select {
	case <-r.Ready():
	case <-done:
		t.Fatalf("Run returned before it was ready: %v", stop())
	}
	return stop
}
