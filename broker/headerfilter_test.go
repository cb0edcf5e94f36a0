package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"
)

func frameOf(kind byte, channel uint16, payload ...[]byte) []byte {
	return append(appendLong(binary.BigEndian.AppendUint16([]byte{kind}, channel), slices.Concat(payload...)), 0xce)
}

// filtered passes stream through the filter, which has a buffer of this size.
func filtered(stream []byte, bufferSize int) ([]byte, error) {
	filter := &headerFilter{in: bufio.NewReaderSize(iotest.HalfReader(bytes.NewReader(stream)), bufferSize)}
	filter.frameSize.Store(4096)
	return io.ReadAll(filter)
}

// scriptedPeer plays bytes to the client, and then stays silent until it is closed.
type scriptedPeer struct {
	script  io.Reader
	greeted chan struct{}
	closed  chan struct{}
	greet   func()
	close   func()
}

func (p *scriptedPeer) Read(b []byte) (int, error) {
	<-p.greeted
	n, err := p.script.Read(b)
	if err != nil {
		<-p.closed
	}
	return n, err
}

func (p *scriptedPeer) Write(b []byte) (int, error) { p.greet(); return len(b), nil }
func (p *scriptedPeer) Close() error                { p.close(); return nil }

// clientReads reports whether the AMQP client gets past frame. The frame is
// followed by a greeting that offers no way to log in, which the client refuses
// with an error of its own only if it has read all that came before.
func clientReads(frame []byte) bool {
	greeting := frameOf(1, 0, []byte{0, 10, 0, 10, 0, 9}, appendLong(nil, nil), appendLong(nil, []byte("NONE")), appendLong(nil, []byte("en_US")))
	p := &scriptedPeer{script: bytes.NewReader(slices.Concat(frame, greeting)), greeted: make(chan struct{}), closed: make(chan struct{})}
	p.greet, p.close = sync.OnceFunc(func() { close(p.greeted) }), sync.OnceFunc(func() { close(p.closed) })
	defer p.Close()
	_, err := amqp.Open(p, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	return errors.Is(err, amqp.ErrSASL)
}

func FuzzHeaderFilter(f *testing.F) {
	deep := []byte("\x01nI\x00\x00\x00\x07")
	for range 40 {
		deep = appendLong([]byte("\x01tF"), deep)
	}
	f.Add([]byte("\x01aS\x00\x00\x00\x02hi\x01bt\x01"), uint16(4096))
	f.Add(append([]byte("\x01aV"), deep...), uint16(16))
	f.Add(appendLong([]byte("\x01ax"), make([]byte, 5000)), uint16(100))
	f.Add([]byte("\x01aL12345678"), uint16(16))
	f.Fuzz(func(t *testing.T, table []byte, bufferSize uint16) {
		if out, _ := filtered(table, int(bufferSize)); len(out) > len(table)+300*(1+len(table)/propertiesAt) {
			t.Fatalf("a stream of %d bytes grew to %d", len(table), len(out))
		}

		// Class, weight and body size; flags for a content type, headers and a delivery mode; and those three.
		header := frameOf(contentHeaderFrame, 1, []byte{0, 60}, make([]byte, 10), []byte{0xb0, 0}, []byte("\x01x"), appendLong(nil, table), []byte{2})
		neighbour := frameOf(3, 1, []byte("body"))
		out, err := filtered(slices.Concat(neighbour, header, neighbour), int(bufferSize))
		out, hasBefore := bytes.CutPrefix(out, neighbour)
		out, hasAfter := bytes.CutSuffix(out, neighbour)
		switch changed := !bytes.Equal(out, header); {
		case err != nil || !hasBefore || !hasAfter:
			t.Fatalf("the frames around the header were changed; error %v", err)
		case len(out) > 4096 || !clientReads(out):
			t.Fatalf("the client cannot read % x", out)
		case changed && (!bytes.Contains(out, []byte(HeaderUnreadable)) || !bytes.HasSuffix(out, []byte{2, 0xce})):
			t.Fatalf("the changed frame lacks its mark or its other properties: % x", out)
		}
	})
}

func TestTheClientCannotReadWhatTheFilterLeavesOut(t *testing.T) {
	if clientReads(frameOf(contentHeaderFrame, 1, []byte{0, 60}, make([]byte, 10), []byte{0x20, 0}, appendLong(nil, []byte("\x01a?")))) {
		t.Error("the client read a header of an unknown type, so the fuzz target proves nothing")
	}
}
