package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

// logBuffer is a log that a test can read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

// forward makes the broker at target appear at address until the test ends.
// The broker's side of each connection goes through wrap. It returns the address.
func forward(t *testing.T, address, target string, wrap func(net.Conn) net.Conn) string {
	return serveAt(t, address, func(client net.Conn) {
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		server = wrap(server)
		var copying sync.WaitGroup
		defer copying.Wait()
		copying.Go(func() { _, _ = io.Copy(client, server); _ = client.Close() })
		_, _ = io.Copy(server, client)
		_ = server.Close()
	})
}

func TestAServiceCanStartBeforeItsBroker(t *testing.T) {
	t.Parallel()
	v := rt.NewVHost(t)
	user, userURL := v.User(".*", ".*", ".*")
	u, err := url.Parse(userURL)
	rt.Must(t, err)
	var log logBuffer
	address := fmt.Sprintf("127.0.0.1:%d", servers.FreePort())
	b, err := broker.Dial(t.Context(), userURL, broker.ConnectInBackground(), broker.Config{
		Addresses: []string{address}, Password: "not yet right", Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	rt.Must(t, err)
	defer b.Close()

	r, handled := warren.NewRouter(b, queues(plainQueue, "work"), warren.Logger(rt.Logger(t))), make(chan struct{})
	r.HandleFunc("work", func(context.Context, *warren.Message) error { close(handled); return nil })
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ran := make(chan error, 1)
	go func() { ran <- r.Run(ctx) }()
	shows := func(text string) {
		t.Helper()
		start := time.Now()
		rt.Eventually(t, "health and the log say "+text, func() bool {
			h := r.Health()
			return !h.Ready && !h.Connection.Connected && strings.Contains(h.Connection.LastError, text) && log.has(text)
		})
		if took := time.Since(start); took > 20*time.Second { // the log repeats an unchanged failure after 30 s
			t.Errorf("%q took %v to show", text, took)
		}
	}
	shows("connection refused")
	short, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	if err := b.Publish(short, &broker.Message{RoutingKey: "work"}); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, broker.ErrOutcomeUnknown) {
		t.Errorf("Publish with no broker: %v", err)
	}

	forward(t, address, u.Host, func(server net.Conn) net.Conn { return server })
	shows("wrong username or password")
	v.Do(http.MethodPut, "users/"+user, map[string]string{"password": "not yet right", "tags": ""})
	rt.Receive(t, r.Ready())
	rt.Must(t, b.Publish(ctx, &broker.Message{RoutingKey: "work"}))
	rt.Receive(t, handled)
	if h := r.Health(); !h.Ready || h.Connection.Reconnects != 0 {
		t.Errorf("%+v", h)
	}
	stop()
	rt.Must(t, rt.Receive(t, ran))
}

func TestAConnThatNeverConnectedCloses(t *testing.T) {
	b, err := broker.Dial(t.Context(), fmt.Sprintf("amqp://127.0.0.1:%d", servers.FreePort()), broker.ConnectInBackground(), broker.Config{Logger: rt.Logger(t)})
	rt.Must(t, err)
	published := make(chan error)
	go func() { published <- b.Publish(t.Context(), &broker.Message{RoutingKey: "work"}) }()
	rt.Must(t, b.Close())
	if err := rt.Receive(t, published); !errors.Is(err, broker.ErrClosed) {
		t.Error(err)
	}
}
