package rig

import (
	"context"
	"net"
	"net/url"
	"sync"
	"time"
)

// Distant returns a URL that reaches the broker at amqpURL through a proxy, which
// adds roundTrip to each exchange of data. Call stop once the clients have closed.
func Distant(ctx context.Context, amqpURL string, roundTrip time.Duration) (distantURL string, stop func()) {
	u := Must(url.Parse(amqpURL))
	target := u.Host
	listener := Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	var proxying sync.WaitGroup
	proxying.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := Must(new(net.Dialer).DialContext(ctx, "tcp", target))
			proxying.Go(func() { copyLate(server, client, roundTrip/2) })
			proxying.Go(func() { copyLate(client, server, roundTrip/2) })
		}
	})
	u.Host = listener.Addr().String()
	return u.String(), func() {
		_ = listener.Close()
		proxying.Wait()
	}
}

// copyLate writes what it reads after a delay, and goes on reading meanwhile.
func copyLate(to, from net.Conn, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		defer to.Close()
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.data) // if it fails, so does the read in the other direction
		}
	})
	defer close(chunks)
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
	}
}
