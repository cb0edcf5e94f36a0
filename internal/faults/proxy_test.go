package faults

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
)

// proxy is the network between clients and one node.
type proxy struct {
	address string

	mu       sync.Mutex
	restored sync.Cond
	state    network
	wires    map[*wire]bool
	dials    []time.Time
}

// network is what a new connection meets.
type network int

const (
	working  network = iota
	refusing         // it is closed at once
	silent           // it waits, as if its first packet were being sent again
)

// wire is one connection through a proxy.
type wire struct {
	client, node net.Conn
	silent       atomic.Bool
}

func newProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rt.Must(t, err)
	p := &proxy{address: listener.Addr().String(), wires: map[*wire]bool{}}
	p.restored.L = &p.mu
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			tasks.Go(func() { p.carry(client, target) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.set(refusing)
		tasks.Wait()
	})
	return p
}

func (p *proxy) carry(client net.Conn, target string) {
	defer client.Close()
	w := p.admit(client, target)
	if w == nil {
		return
	}
	defer w.node.Close()
	var back sync.WaitGroup
	back.Go(func() { w.pump(w.client, w.node) })
	w.pump(w.node, w.client)
	back.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.wires, w)
}

func (p *proxy) admit(client net.Conn, target string) *wire {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dials = append(p.dials, time.Now())
	for p.state == silent {
		p.restored.Wait()
	}
	if p.state == refusing {
		return nil
	}
	node, err := net.Dial("tcp", target)
	if err != nil {
		return nil
	}
	w := &wire{client: client, node: node}
	p.wires[w] = true
	return w
}

// pump copies one way. A silent wire drops everything, the close included, so
// each end has to find out by itself.
func (w *wire) pump(to, from net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if !w.silent.Load() {
			_, _ = to.Write(buf[:n]) // the other pump reads the failure
			if err != nil {
				_ = to.Close()
			}
		}
		if err != nil {
			return
		}
	}
}

// set changes the network. Open connections are cut by refusing, and stay
// silent for good once they have been.
func (p *proxy) set(state network) {
	p.mu.Lock()
	p.state = state
	p.restored.Broadcast()
	for w := range p.wires {
		if state == silent {
			w.silent.Store(true)
		}
	}
	p.mu.Unlock()
	if state == refusing {
		p.cut()
	}
}

// cut closes both ends of every open connection.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.wires {
		_, _ = w.client.Close(), w.node.Close()
	}
}

// open counts the connections that at least one end still holds.
func (p *proxy) open() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.wires)
}

// silenced counts the open connections that have gone silent.
func (p *proxy) silenced() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.wires {
		if w.silent.Load() {
			n++
		}
	}
	return n
}

func (p *proxy) dialsSince(t time.Time) []time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.dials), t.After)
}
