package deadletter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
)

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
		_, err := brokerkit.Prepare(addressed(m, q.Name), maxLine)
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
