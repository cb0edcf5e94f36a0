package deadletter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/msgjson"
)

const (
	maxLine = 256 << 20

	// maxBesideBody bounds the rest of a line. Headers and properties fit one frame
	// of 128 KiB, and grow about sevenfold at most when they are written as JSON.
	maxBesideBody = 2 << 20

	// usualMaxBody is the largest body that RabbitMQ 4 takes unless it is set to take more.
	usualMaxBody = 16 << 20
)

// textOf returns the text of an export from its start, as UTF-8 with no byte order mark.
func textOf(r io.ReadSeeker) (*bufio.Reader, error) {
	_, err := r.Seek(0, io.SeekStart)
	return bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10), err
}

// readLines calls f with each message in r. It holds a whole line in memory, so
// call measureLines first.
func readLines(r io.ReadSeeker, f func(m *broker.Message, line int) error) error {
	text, err := textOf(r)
	for n := 1; err == nil; n++ {
		var line []byte
		line, err = text.ReadBytes('\n') // a Scanner would search a long line again after each short read
		if line = bytes.TrimSpace(line); len(line) == 0 || err != nil && !errors.Is(err, io.EOF) {
			continue
		}
		m, err := parseLine(line)
		if err == nil {
			err = f(m, n)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func parseLine(line []byte) (*broker.Message, error) {
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0: // the decoder would quietly replace such bytes
		return nil, errors.New("not UTF-8 text; save the file as UTF-8")
	case line[0] != '{' || line[len(line)-1] != '}':
		return nil, errors.New("want one whole JSON object on each line, as export or `jq -c` writes it")
	}
	return msgjson.Unmarshal(line)
}

// measureLines checks the size of each line of r without holding it in memory. It
// returns the line that seems to have the largest body, and the least that body can be.
func measureLines(r io.ReadSeeker) (largest sizedLine, err error) {
	text, err := textOf(r)
	var line lineMeter
	for n := 1; err == nil || errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = text.ReadSlice('\n')
		line.add(part)
		switch {
		case line.size > maxLine:
			return largest, fmt.Errorf("line %d is over the limit of %d MiB", n, maxLine>>20)
		case line.size-line.longest.written > maxBesideBody:
			return largest, fmt.Errorf("line %d has over %d MiB beside its body; want one letter on each line, with at most 128 KiB of headers", n, maxBesideBody>>20)
		case line.leastBody() > largest.body:
			largest = sizedLine{n, line.leastBody()}
		}
		if err == nil {
			line, n = lineMeter{}, n+1
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return largest, err
}

// lineMeter finds the longest string in a line of JSON, which in a long line is the body.
type lineMeter struct {
	size             int
	current, longest stringSize
	state            meterState
}

// stringSize counts a string's bytes as they are written, and those of them that
// only spell an escape.
type stringSize struct{ written, escaping int }

type meterState int

const (
	betweenStrings meterState = iota
	inString
	afterBackslash
)

func (m *lineMeter) add(part []byte) {
	m.size += len(part)
	for _, c := range part {
		switch {
		case m.state == betweenStrings:
			if c == '"' {
				m.state, m.current = inString, stringSize{}
			}
			continue
		case m.state == afterBackslash:
			if m.state = inString; c == 'u' {
				m.current.escaping += len("0000")
			}
		case c == '\\':
			m.state = afterBackslash
			m.current.escaping++
		case c == '"':
			m.state = betweenStrings
			continue
		}
		if m.current.written++; m.current.written > m.longest.written {
			m.longest = m.current
		}
	}
}

// leastBody allows for the string to be padded base64.
func (m *lineMeter) leastBody() int { return (m.longest.written-m.longest.escaping)/4*3 - 2 }
