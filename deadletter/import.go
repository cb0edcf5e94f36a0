package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/google/uuid"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// importBytes is how much of an import is sent at a time.
const importBytes = 16 << 20

// Import adds the letters that [Queue.Export] wrote to the back of the queue, and
// returns how many. They keep their origin and cause, so they can be replayed.
//
// It checks all of r first. If a line is bad, a body is too large for the broker,
// or the queue has no room, it imports nothing.
func (q Queue) Import(ctx context.Context, r io.ReadSeeker) (n int, err error) {
	if _, err := q.Broker.InspectQueue(ctx, q.Name); err != nil {
		return 0, err
	}
	in := &importer{Queue: q, added: &Selection{undelivered: true}}
	if in.total, err = q.checkImport(ctx, r); err != nil {
		return 0, fmt.Errorf("%w; nothing was imported", err)
	}
	err = readLines(r, func(m *broker.Message, line int) error { return in.add(ctx, m, line) })
	if err == nil {
		err = in.send(ctx)
	}
	if in.failure == nil {
		return in.added.Len(), err
	}
	return in.giveUp(ctx)
}

// importer sends the lines of a file that has been checked.
type importer struct {
	Queue
	total int
	added *Selection

	batch []*broker.Message
	lines []int // of the batch
	size  int   // of its bodies

	failure error // the first, with its line
	later   []int // lines after that one which were added all the same
}

func (in *importer) add(ctx context.Context, letter *broker.Message, line int) error {
	// These are not left to Publish, so that the letter can be found again.
	m := addressed(letter, in.Name)
	m.Timestamp = cmp.Or(m.Timestamp, time.Now()).Truncate(time.Second)
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7()).String()
	}
	in.batch, in.lines, in.size = append(in.batch, m), append(in.lines, line), in.size+len(m.Body)
	if len(in.batch) < maxInFlight && in.size < importBytes {
		return nil
	}
	return in.send(ctx)
}

func (in *importer) send(ctx context.Context) error {
	if len(in.batch) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	for i, err := range broker.PublishEach(ctx, in.Broker, in.batch...) {
		if err != nil {
			in.failure = cmp.Or(in.failure, fmt.Errorf("line %d: %w", in.lines[i], err))
			continue
		}
		arrived := Letter{Message: *in.batch[i]}
		arrived.Queue = in.Name
		if in.added.Add(arrived.Ref()); in.failure != nil {
			in.later = append(in.later, in.lines[i])
		}
	}
	in.batch, in.lines, in.size = nil, nil, 0
	in.progress(in.added.Len(), in.total)
	return in.failure
}

// giveUp takes the added letters out again if the queue refused one, as it does at
// a length that a policy sets and no check can see. It returns how many are left in.
func (in *importer) giveUp(ctx context.Context) (left int, err error) {
	added := in.added.Len()
	if added > 0 && refused(in.failure) {
		_, _ = Queue{Broker: in.Broker, Name: in.Name}.Discard(ctx, Filter{Only: in.added}) // what it fails to remove is counted below
	}
	switch left = in.added.Len(); {
	case left == 0 && refused(in.failure):
		return 0, fmt.Errorf("%w; nothing was imported", in.failure)
	case left < added:
		return left, fmt.Errorf("%w; %d letters of other lines could not be taken out again", in.failure, left)
	case in.later != nil:
		return left, fmt.Errorf("%w; all before it were imported, and so were lines %v", in.failure, in.later)
	}
	return left, fmt.Errorf("%w; all before it were imported", in.failure)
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
