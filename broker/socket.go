package broker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readBuffer   = 64 << 10
	writeBacklog = 1 << 20 // publishers wait while more than this is unsent
	keptBuffer   = 4 << 20 // a write buffer that grew past this is let go

	// A piece of a body this large is worth a system call of its own, to save copying it.
	largePiece = 64 << 10
	// directWriteTime bounds how long one message's pieces may wait for the network.
	directWriteTime = 50 * time.Millisecond
)

// socket is what the AMQP client reads and writes.
//
// As a rule Write only appends to a buffer that one goroutine sends. So concurrent writes
// share a system call, and no call into the client hangs on a full socket.
// Publishers keep the buffer bounded by asking for room first. Whatever else the
// client writes is small.
//
// It keeps the heartbeat deadline itself and has no SetReadDeadline, because the
// client would wake a goroutine to call that after every frame.
type socket struct {
	headerFilter // reads

	raw     net.Conn // closing this ends everything, even under TLS
	conn    net.Conn
	silence atomic.Int64 // how long a read may take; 0 during the handshake

	writing chan struct{} // holds a value while someone has the right to write to conn
	wake    chan struct{}
	failed  chan struct{}
	flushed sync.WaitGroup
	held    sync.RWMutex // read-locked by holdBack

	mu      sync.Mutex
	pending []byte
	direct  bool          // see writeDirectly
	drained chan struct{} // non-nil while a publisher waits for room
	err     error
}

func newSocket(raw, conn net.Conn) *socket {
	s := &socket{raw: raw, conn: conn, writing: make(chan struct{}, 1), wake: make(chan struct{}, 1), failed: make(chan struct{})}
	s.in = bufio.NewReaderSize(readerFunc(s.read), readBuffer)
	s.flushed.Go(s.flush)
	return s
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// expectWithin bounds every read, the one that is under way included.
func (s *socket) expectWithin(silence time.Duration) {
	s.silence.Store(int64(silence))
	_ = s.conn.SetReadDeadline(time.Now().Add(silence)) // a failure shows in Read
}

func (s *socket) read(p []byte) (int, error) {
	silence := time.Duration(s.silence.Load())
	if silence > 0 {
		_ = s.conn.SetReadDeadline(time.Now().Add(silence)) // a failure shows in Read
	}
	n, err := s.conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("no heartbeat for %v", time.Duration(s.silence.Load()))
	}
	if err != nil {
		s.fail(err)
		err = s.cause()
	}
	return n, err
}

// Write never fails. A lost connection shows in Read, so the client always
// shuts down from its reader.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return len(p), nil
	}
	if s.direct && len(p) >= largePiece {
		// After a timeout the rest is buffered. Any other error shows again in flush.
		unsent := net.Buffers{s.pending, p}
		_, err := unsent.WriteTo(s.conn)
		s.direct, s.pending = err == nil, s.pending[:0]
		for _, rest := range unsent {
			s.pending = append(s.pending, rest...)
		}
	} else {
		s.pending = append(s.pending, p...)
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return len(p), nil
}

// writeDirectly has Write send large pieces without copying them, until done is
// called or directWriteTime has passed. It does nothing under TLS, which copies
// them anyway and cannot go on after a timeout.
func (s *socket) writeDirectly(ctx context.Context) (done func(), err error) {
	if s.conn != s.raw {
		return func() {}, nil
	}
	select {
	case s.writing <- struct{}{}: // flush gives it up at the latest when the socket fails
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	set := func(direct bool, deadline time.Time) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.direct = direct
		_ = s.conn.SetWriteDeadline(deadline) // a failure shows in the next write
	}
	set(true, time.Now().Add(directWriteTime))
	return func() {
		set(false, time.Time{})
		<-s.writing
	}, nil
}

// full returns nil if there is room to publish, or else a channel that is
// closed when there may be.
func (s *socket) full() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) < writeBacklog {
		return nil
	}
	if s.drained == nil {
		s.drained = make(chan struct{})
	}
	return s.drained
}

// holdBack keeps what is written from being sent until release is called.
func (s *socket) holdBack() (release func()) {
	s.held.RLock()
	return s.held.RUnlock
}

func (s *socket) flush() {
	var batch []byte
	for {
		select {
		case <-s.wake:
		case <-s.failed:
			return
		}
		runtime.Gosched() // goroutines that are ready to write join this batch
		if cap(batch) > keptBuffer {
			batch = nil
		}
		s.writing <- struct{}{}
		s.held.Lock()
		s.mu.Lock()
		s.held.Unlock()
		batch, s.pending = s.pending, batch[:0]
		if s.drained != nil {
			close(s.drained)
			s.drained = nil
		}
		s.mu.Unlock()
		if len(batch) > 0 {
			if _, err := s.conn.Write(batch); err != nil {
				s.fail(err)
			}
		}
		<-s.writing
	}
}

// fail closes the socket. The first cause is the one reported.
func (s *socket) fail(cause error) {
	s.mu.Lock()
	first := s.err == nil
	if first {
		s.err = cause
		close(s.failed)
	}
	s.mu.Unlock()
	if first {
		_ = s.raw.Close()
	}
}

func (s *socket) cause() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	return nil
}

// shut closes the socket and waits for its goroutine.
func (s *socket) shut() {
	s.fail(net.ErrClosed)
	s.flushed.Wait()
}
