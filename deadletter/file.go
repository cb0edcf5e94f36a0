package deadletter

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/msgjson"
)

const (
	maxLine     = 256 << 20
	importBytes = 16 << 20 // sent at a time
)

// Export writes the letters that f selects to w as JSON Lines, with their bodies
// and header types intact, and returns how many. It removes none. A letter that
// has [broker.HeaderUnreadable] is written as it was read, with that header.
func (q Queue) Export(ctx context.Context, f Filter, w io.Writer) (n int, err error) {
	out := bufio.NewWriterSize(w, 64<<10)
	err = q.Browse(ctx, f, func(l *Letter) error {
		l.Attempt, l.Redelivered = 0, false // of this look, not of the letter
		line, err := msgjson.MarshalDelivered(&l.Message)
		if err != nil {
			return fmt.Errorf("letter %d (%s): %w", n+1, l.Ref(), err)
		}
		if _, err = out.Write(append(line, '\n')); err == nil {
			n++
		}
		return err
	})
	return n, cmp.Or(err, out.Flush())
}

// Import adds the letters that [Queue.Export] wrote to the back of the queue, and
// returns how many. They keep their origin and cause, so they can be replayed. It
// reads r twice: if any line is bad, it imports nothing.
func (q Queue) Import(ctx context.Context, r io.ReadSeeker) (n int, err error) {
	if _, err := q.Broker.InspectQueue(ctx, q.Name); err != nil {
		return 0, err
	}
	total, anySize := 0, broker.Config{MaxBodySize: maxLine}
	err = q.readLines(r, func(m *broker.Message, _ int) error {
		total++
		if m.Headers[broker.HeaderUnreadable] != nil {
			return fmt.Errorf("the letter was exported without some of its headers; to import it as it is, delete %s from the line", broker.HeaderUnreadable)
		}
		_, err := anySize.Prepare(m)
		return cmp.Or(err, ctx.Err())
	})
	if err != nil {
		return 0, fmt.Errorf("%w; nothing was imported", err)
	}

	var batch []*broker.Message
	var lines []int
	var size int
	var failure error
	send := func() error {
		ctx, cancel := context.WithTimeout(ctx, publishTimeout)
		defer cancel()
		for i, err := range broker.Errors(q.Broker.Publish(ctx, batch...), len(batch)) {
			if err == nil {
				n++
			} else if failure == nil {
				failure = fmt.Errorf("line %d: %w; all before it were imported", lines[i], err)
			}
		}
		batch, lines, size = nil, nil, 0
		q.progress(n, total)
		return failure
	}
	err = q.readLines(r, func(m *broker.Message, line int) error {
		batch, lines, size = append(batch, m), append(lines, line), size+len(m.Body)
		if len(batch) < maxInFlight && size < importBytes {
			return nil
		}
		return send()
	})
	if err == nil && len(batch) > 0 {
		err = send()
	}
	return n, cmp.Or(failure, err)
}

// readLines calls f with each message in r, from its start, addressed to the queue.
func (q Queue) readLines(r io.ReadSeeker, f func(m *broker.Message, line int) error) error {
	if _, err := r.Seek(0, io.SeekStart); err != nil {
		return err
	}
	// Not a Scanner, which would search a long line again after each short read.
	limited := &io.LimitedReader{R: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
	lines := bufio.NewReader(limited)
	for n, more := 1, true; more; n++ {
		limited.N = maxLine
		line, err := lines.ReadBytes('\n')
		if more = err == nil; !more && limited.N == 0 {
			return fmt.Errorf("line %d is over the limit of %d MiB", n, maxLine>>20)
		} else if !more && !errors.Is(err, io.EOF) {
			return err
		}
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		m, err := readLine(line)
		if err == nil {
			err = f(addressed(m, q.Name), n)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	return nil
}

func readLine(line []byte) (*broker.Message, error) {
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0: // the decoder would quietly replace such bytes
		return nil, errors.New("not UTF-8 text; save the file as UTF-8")
	case line[0] != '{' || line[len(line)-1] != '}':
		return nil, errors.New("want one whole JSON object on each line, as export or `jq -c` writes it")
	}
	return msgjson.Unmarshal(line)
}

// addressed returns a dead letter as a message to the dead-letter queue dlq. It
// keeps its record of failure, and loses what would expire it or send it elsewhere.
func addressed(letter *broker.Message, dlq string) *broker.Message {
	m := letter.Forward()
	m.Exchange, m.RoutingKey, m.TTL, m.Delay, m.Transient, m.AllowUnroutable = "", dlq, 0, 0, false, false
	maps.Copy(m.Headers, letter.Headers)
	delete(m.Headers, "CC")
	delete(m.Headers, "BCC")
	if to := field.Text(m.Headers[broker.HeaderDeadLetterQueue]); to != "" && to == letter.Queue {
		m.Headers[broker.HeaderDeadLetterQueue] = dlq
	}
	return m
}
