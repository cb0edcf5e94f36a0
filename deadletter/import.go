package deadletter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// importBytes is how much of an import is sent at a time.
const importBytes = 16 << 20

// Import adds the letters that [Queue.Export] wrote to the back of the queue, and
// returns how many. They keep their origin and cause, so they can be replayed.
//
// It checks all of r first. If a line is bad, a body is too large for the broker,
// or the letters would pass the queue's own length limit, it imports nothing.
func (q Queue) Import(ctx context.Context, r io.ReadSeeker) (n int, err error) {
	if _, err := q.Broker.InspectQueue(ctx, q.Name); err != nil {
		return 0, err
	}
	total, err := q.checkImport(ctx, r)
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
		errs := broker.PublishEach(ctx, q.Broker, batch...)
		n += countNil(errs)
		failure = importFailure(lines, errs)
		batch, lines, size = nil, nil, 0
		q.progress(n, total)
		return failure
	}
	err = readLines(r, func(m *broker.Message, line int) error {
		batch, lines, size = append(batch, addressed(m, q.Name)), append(lines, line), size+len(m.Body)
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

// importFailure says where an import stopped, given how each line of its last batch fared.
func importFailure(lines []int, errs []error) error {
	for i, err := range errs {
		if err == nil {
			continue
		}
		var later []int
		for j := i + 1; j < len(errs); j++ {
			if errs[j] == nil {
				later = append(later, lines[j])
			}
		}
		if later != nil {
			return fmt.Errorf("line %d: %w; all before it were imported, and so were lines %v", lines[i], err, later)
		}
		return fmt.Errorf("line %d: %w; all before it were imported, and none after it", lines[i], err)
	}
	return nil
}

func countNil(errs []error) (n int) {
	for _, err := range errs {
		if err == nil {
			n++
		}
	}
	return n
}

// sizedLine is a line of an export, and the size of its body.
type sizedLine struct{ number, body int }

// checkImport returns how many letters r holds, or why the broker would not take them all.
func (q Queue) checkImport(ctx context.Context, r io.ReadSeeker) (total int, err error) {
	// Reading a line takes several times its size, so a huge one is judged unread.
	huge, err := measureLines(r)
	if err != nil {
		return 0, err
	}
	if huge.body > usualMaxBody {
		if err := q.checkBodySize(ctx, huge, nil); err != nil {
			return 0, err
		}
	}

	// Publish holds a body to Config.MaxBodySize unless the letter has an origin.
	var withOrigin, withoutOrigin sizedLine
	anySize := broker.Config{MaxBodySize: maxLine}
	err = readLines(r, func(m *broker.Message, line int) error {
		total++
		if m.Headers[broker.HeaderUnreadable] != nil {
			return fmt.Errorf("the letter was exported without some of its headers; to import it as it is, delete %s from the line", broker.HeaderUnreadable)
		}
		largest := &withoutOrigin
		if _, ok := m.Headers[broker.HeaderOriginalQueue]; ok {
			largest = &withOrigin
		}
		if len(m.Body) > largest.body {
			*largest = sizedLine{line, len(m.Body)}
		}
		_, err := anySize.Prepare(addressed(m, q.Name))
		return cmp.Or(err, ctx.Err())
	})
	if err != nil {
		return 0, err
	}
	if err := q.checkBodySize(ctx, withoutOrigin, nil); err != nil {
		return 0, err
	}
	if err := q.checkBodySize(ctx, withOrigin, map[string]any{broker.HeaderOriginalQueue: ""}); err != nil {
		return 0, err
	}
	return total, q.checkRoom(ctx, total)
}

// checkBodySize finds out whether the broker takes a body of the line's size. A
// broker does not announce its limit, but it checks the size before it routes. So
// this sends that many zeros to a queue that does not exist, where they are dropped.
func (q Queue) checkBodySize(ctx context.Context, line sizedLine, headers map[string]any) error {
	if line.body == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	trial := &broker.Message{RoutingKey: "warren.size-check." + rand.Text(), AllowUnroutable: true, Headers: headers, Body: make([]byte, line.body)}
	err := broker.Errors(q.Broker.Publish(ctx, trial), 1)[0]
	if errors.Is(err, broker.ErrInvalid) {
		return explained{fmt.Sprintf("line %d: a body of %d bytes or more is too large for the broker, or for Config.MaxBodySize", line.number, line.body), err}
	}
	return err
}

// checkRoom returns an error if the queue was declared with a length that n more
// letters would pass. It would refuse the last of them, or drop its oldest letters.
func (q Queue) checkRoom(ctx context.Context, n int) error {
	limit, limited := q.maxLength(ctx)
	if !limited {
		return nil
	}
	state, err := q.Broker.InspectQueue(ctx, q.Name)
	if room := max(limit-int64(state.Messages), 0); err == nil && int64(n) > room {
		return fmt.Errorf("queue %q holds at most %d letters, so it has room for %d and not for %d", q.Name, limit, room, n)
	}
	return err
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
