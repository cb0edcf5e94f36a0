package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/warren/warren/internal/field"
)

// The layout of a frame.
const (
	frameHead, frameTail = 7, 1
	contentHeaderFrame   = 2
	propertiesAt         = frameHead + 14 // after the class, weight, body size and flags
)

// headerFilter stands between the socket and the AMQP client. The broker delivers
// headers that the client cannot read, and at each such delivery the client drops
// the connection with every consumer on it. So the filter leaves those headers
// out, and puts [HeaderUnreadable] in their place. All else passes unchanged.
type headerFilter struct {
	in        *bufio.Reader
	frameSize atomic.Int64 // as negotiated

	passing  int          // how many of the next bytes of in are passed on as they are
	filtered bytes.Buffer // the unread part of a frame that was taken out of in to be checked
}

func (f *headerFilter) Read(p []byte) (int, error) {
	if f.passing == 0 && f.filtered.Len() == 0 {
		if err := f.nextFrame(); err != nil {
			return 0, err
		}
	}
	if f.passing == 0 {
		return f.filtered.Read(p)
	}
	n, err := f.in.Read(p[:min(len(p), f.passing)])
	f.passing -= n
	return n, err
}

func (f *headerFilter) nextFrame() error {
	head, err := f.in.Peek(frameHead)
	if err != nil {
		return err
	}
	size := frameHead + int(min(binary.BigEndian.Uint32(head[3:]), 1<<30)) + frameTail
	if f.passing = size; head[0] != contentHeaderFrame {
		return nil
	}
	frame, err := f.in.Peek(min(size, f.in.Size()))
	if err != nil {
		return err
	}
	limit := int(f.frameSize.Load())
	if len(frame) == size && readable(frame, limit) {
		return nil
	}
	f.passing, f.filtered = 0, bytes.Buffer{}
	if _, err := io.CopyN(&f.filtered, f.in, int64(size)); err != nil {
		return err
	}
	if frame = f.filtered.Bytes(); !readable(frame, limit) {
		f.filtered = *bytes.NewBuffer(abridge(frame, limit))
	}
	return nil
}

// splitFrame returns a content header frame's headers, and what is around them.
// It leaves a frame that has none, or is malformed, whole in before.
func splitFrame(frame []byte) (before, table, after []byte) {
	if len(frame) < propertiesAt {
		return frame, nil, nil
	}
	flags, rest := frame[propertiesAt-2], frame[propertiesAt:]
	for _, set := range [...]bool{flags&0x80 != 0, flags&0x40 != 0} { // content type and encoding
		if set {
			_, rest = cutShort(rest)
		}
	}
	if table, after = cutLong(rest); flags&0x20 == 0 || after == nil {
		return frame, nil, nil
	}
	return frame[:len(frame)-len(rest)], table, after
}

func readable(frame []byte, limit int) bool {
	_, table, after := splitFrame(frame)
	return after == nil || len(frame) <= limit && readableContainer(table, true, 0)
}

// abridge returns frame with the headers that can be read, as many as fit well
// within the client's limits.
func abridge(frame []byte, limit int) []byte {
	before, table, after := splitFrame(frame)
	var kept, firstLeft []byte
	for n, rest := 0, table; len(rest) > 0; {
		entry := rest
		name, value := cutShort(entry)
		var ok bool
		rest, ok = cutValue(value, 0)
		if entry = entry[:len(entry)-len(rest)]; ok && n < field.MaxElements/2 && len(kept)+len(entry) < limit/4 {
			kept, n = append(kept, entry...), n+1
		} else if firstLeft == nil {
			firstLeft = name
		}
	}
	why := fmt.Sprintf("the AMQP client cannot read its headers, starting with %.64q: they are over %d bytes or %d elements, or nested over %d deep",
		firstLeft, limit, field.MaxElements, field.ReadableDepth)
	kept = append(append(kept, byte(len(HeaderUnreadable))), HeaderUnreadable+"S"...)
	kept = appendLong(kept, []byte(why))
	out := append(appendLong(bytes.Clone(before), kept), after...)
	binary.BigEndian.PutUint32(out[3:], uint32(len(out)-frameHead-frameTail))
	return out
}

func readableContainer(b []byte, named bool, depth int) bool {
	ok := depth <= field.ReadableDepth
	for n := 1; ok && len(b) > 0; n++ {
		if named {
			_, b = cutShort(b)
		}
		b, ok = cutValue(b, depth)
		ok = ok && n <= field.MaxElements
	}
	return ok
}

// widths holds, for each type of a fixed size, that size with its tag.
var widths = [256]uint8{'V': 1, 't': 2, 'b': 2, 'B': 2, 's': 3, 'u': 3, 'I': 5, 'i': 5, 'f': 5, 'D': 6, 'l': 9, 'd': 9, 'T': 9}

// cutValue returns what follows the value that b starts with, and whether the
// client can read that value. Like the cuts below, it returns a nil rest if it
// cannot tell where the value ends.
func cutValue(b []byte, depth int) (rest []byte, ok bool) {
	if len(b) == 0 {
		return nil, false
	}
	switch tag := b[0]; tag {
	case 'S', 'x', 'A', 'F':
		content, rest := cutLong(b[1:])
		return rest, rest != nil && (tag == 'S' || tag == 'x' || readableContainer(content, tag == 'F', depth+1))
	default:
		if width := int(widths[tag]); width > 0 && width <= len(b) {
			return b[width:], true
		}
		return nil, false
	}
}

func cutShort(b []byte) (content, rest []byte) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil
	}
	return b[1 : 1+int(b[0])], b[1+int(b[0]):]
}

func cutLong(b []byte) (content, rest []byte) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end], b[end:]
}

func appendLong(b, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(content))), content...)
}
