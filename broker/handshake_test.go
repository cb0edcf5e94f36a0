package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
)

// stranger serves something that is not AMQP until the test ends, and returns its URL.
func stranger(t *testing.T, serve func(net.Conn)) string {
	return "amqp://" + serveAt(t, "127.0.0.1:0", serve)
}

// serveAt serves each connection to address until the test ends, and returns the address.
func serveAt(t *testing.T, address string, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", address)
	rt.Must(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { serve(conn); _ = conn.Close() })
		}
	})
	return listener.Addr().String()
}

// The client reports a failure, closes its socket and returns on different
// goroutines, so each case is dialled often enough to meet every order.
func TestAWrongPortAlwaysGetsTheSameExplanation(t *testing.T) {
	const hint = "no AMQP handshake (check the port and whether it wants TLS): "
	says := func(text string, first bool) func(net.Conn) {
		return func(conn net.Conn) {
			if !first {
				_, _ = conn.Read(make([]byte, 8))
			}
			_, _ = io.WriteString(conn, text)
			_, _ = io.Copy(io.Discard, conn)
		}
	}
	for name, c := range map[string]struct {
		serve func(net.Conn)
		want  string
	}{
		"a TLS alert":    {says("\x15\x03\x03\x00\x02\x02\x0a", false), "the answer is not AMQP 0-9-1"},
		"a web server":   {says("HTTP/1.1 400 Bad Request\r\n\r\n", false), "the answer is not AMQP 0-9-1"},
		"AMQP 1.0 alone": {says("AMQP\x00\x01\x00\x00", false), "the answer is not AMQP 0-9-1"},
		"a banner":       {says("SSH-2.0-Server\r\n", true), "the answer is not AMQP 0-9-1"},
		"a hang-up":      {func(conn net.Conn) { _, _ = conn.Read(make([]byte, 8)) }, "EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			url := stranger(t, c.serve)
			for range 300 {
				if _, err := broker.Dial(t.Context(), url); !strings.HasSuffix(fmt.Sprint(err), hint+c.want) {
					t.Fatalf("got %v, want %q", err, hint+c.want)
				}
			}
		})
	}
}

func TestASilentPortTimesOut(t *testing.T) {
	url := stranger(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	_, err := broker.Dial(t.Context(), url, broker.Config{DialTimeout: 200 * time.Millisecond})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the deadline's error", err)
	}
}
