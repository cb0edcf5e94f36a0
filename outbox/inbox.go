package outbox

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/outbox/internal/database"
	"github.com/warren/warren/topology"
)

// failureBinds is how long after a recorded failure a redelivery is taken for the
// delivery that failed. A later one is more likely a replay, which must be handled.
const failureBinds = 10 * time.Minute

// inbox is the table of the messages that consumers have dealt with.
//
// The first message with an id is stored under that id, with its kind beside it.
// Messages of other kinds with that id, and failures, are stored under a hash.
// A row with no kind is from schema version 1, and stands for every kind.
type inbox struct {
	store  *store
	kindOf func(*warren.Message) string // may be nil
	keep   time.Duration
	log    *slog.Logger

	mu       sync.Mutex
	queueIDs map[string]string    // of the routes that use it, by name
	nextTidy map[string]time.Time // by the value of the queue column
}

// record identifies a message in the inbox. How it is made is part of the stored format.
type record struct {
	queues []string // it is stored once for each: the queue's name, and its id
	id     string
	kind   string // a hash of the exchange, routing key, type and Config.KindOf
}

// hashed returns a value for the message_id column that no message id has.
func (r record) hashed(purpose string) string {
	return fmt.Sprintf("sha256:%s:%x", purpose, sha256.Sum256([]byte(r.kind+r.id)))
}

func (in *inbox) addQueue(q topology.QueueSpec) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.queueIDs[q.Name] = q.ID
}

func (in *inbox) recordOf(ctx context.Context, m *warren.Message) record {
	r := record{id: m.ID, queues: []string{identifier(m.Queue)}}
	route, _ := warren.RouteFrom(ctx)
	if in.recordsByID(route.Queue) {
		r.queues = append(r.queues, identifier(route.Queue.ID))
	}
	key := m.RoutingKey
	if m.Exchange == "" && (key == m.Queue || key == route.Queue.ID) {
		key = "" // it names the queue, which may be renamed, and not the event
	}
	var ownKind string
	if in.kindOf != nil {
		ownKind = in.kindOf(m)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q", m.Exchange, key, m.Type, field.Text(m.Headers[body.HeaderTypeID]), ownKind))
	r.kind = fmt.Sprintf("%x", sum[:16])
	return r
}

// recordsByID reports whether the queue's id stands for this consumer and no other.
// It does not if each instance has a temporary queue with its own copy of every
// message, or if the id is also the name of a queue with another id.
func (in *inbox) recordsByID(q topology.QueueSpec) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	other, isName := in.queueIDs[q.ID]
	return q.ID != "" && q.ID != q.Name && !q.Exclusive && !q.AutoDelete && (!isName || other == q.ID)
}

// addHandled records a message, and reports whether it was not on record before.
// It waits for any open transaction that has recorded the same id.
func (in *inbox) addHandled(ctx context.Context, tx database.Tx, r record) (fresh bool, err error) {
	if r.id == "" {
		return true, nil
	}
	for _, queue := range r.queues {
		if fresh, err = in.addHandledTo(ctx, tx, queue, r); !fresh {
			return false, err
		}
	}
	return true, nil
}

func (in *inbox) addHandledTo(ctx context.Context, tx database.Tx, queue string, r record) (fresh bool, err error) {
	const firstRow = " WHERE queue = ? AND message_id = ?"
	id := identifier(r.id)
	if fresh, err = in.insert(ctx, tx, queue, id, r.kind, nil); fresh || err != nil {
		return fresh, err
	}
	kinds, err := readIn(ctx, in.store, tx, column[sql.NullString], "SELECT kind FROM {inbox} {inbox by id}"+firstRow, queue, id)
	switch {
	case err != nil:
		return false, err
	case len(kinds) == 0:
		return false, errors.New("the record of this id changed while it was read")
	case !kinds[0].Valid || kinds[0].String == r.kind:
		return false, nil
	}
	// The other kinds are found only through the first row, so it must last as long as they do.
	if _, err := in.store.execIn(ctx, tx, "UPDATE {inbox} {inbox by id} SET created_at = {now}"+firstRow, queue, id); err != nil {
		return false, err
	}
	return in.insert(ctx, tx, queue, r.hashed("handled"), r.kind, nil)
}

// addFailure records that a message has failed for good, and reports whether that
// was not on record before. Each of a router's OnFailure functions has a record of
// its own, by its position among them.
func (in *inbox) addFailure(ctx context.Context, tx database.Tx, r record, position int, cause error) (fresh bool, err error) {
	if r.id == "" {
		return true, nil
	}
	for _, queue := range r.queues {
		if fresh, err = in.insert(ctx, tx, queue, r.hashed(fmt.Sprint("failed", position)), r.kind, new(errorText(cause))); !fresh {
			return false, err
		}
	}
	return true, nil
}

// recentFailure returns the cause that addFailure has recorded within failureBinds.
func (in *inbox) recentFailure(ctx context.Context, tx database.Tx, r record) (cause string, failed bool, err error) {
	causes, err := readIn(ctx, in.store, tx, column[string],
		"SELECT failure FROM {inbox} {inbox by id} WHERE queue = ? AND message_id = ? AND created_at > {later}",
		r.queues[0], r.hashed("failed0"), -failureBinds.Microseconds())
	if len(causes) == 0 {
		return "", false, err
	}
	return causes[0], true, nil
}

func (in *inbox) insert(ctx context.Context, tx database.Tx, queue, id, kind string, failure *string) (fresh bool, err error) {
	n, err := in.store.execIn(ctx, tx, "{insert} INTO {inbox} (queue, message_id, kind, failure, created_at) VALUES (?, ?, ?, ?, {now}) {if new}",
		queue, id, kind, failure)
	return n > 0, err
}

// tidy deletes a batch of old records from the queues of r now and then, and after
// every message while there are more. So the table stays bounded with no relay running.
func (in *inbox) tidy(ctx context.Context, r record) {
	for _, queue := range r.queues {
		if !in.claimTidying(queue) {
			continue
		}
		more, err := in.deleteOld(ctx, queue)
		if err != nil && ctx.Err() == nil {
			in.log.WarnContext(ctx, "warren: deleting old records of handled messages failed", "queue", queue, "error", err)
		} else if more {
			in.mu.Lock()
			delete(in.nextTidy, queue)
			in.mu.Unlock()
		}
	}
}

// claimTidying returns true to one caller each time that the queue is due to be tidied.
func (in *inbox) claimTidying(queue string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	now := time.Now()
	if now.Before(in.nextTidy[queue]) {
		return false
	}
	in.nextTidy[queue] = now.Add(min(tidyEvery, in.keep))
	return true
}

func (in *inbox) deleteOld(ctx context.Context, queue string) (more bool, err error) {
	age := -in.keep.Microseconds()
	ids, err := read(ctx, in.store, column[any], `SELECT message_id FROM {inbox} {inbox by time}
		WHERE queue = ? AND created_at < {later} ORDER BY created_at LIMIT ?`, queue, age, batchSize)
	if len(ids) > 0 {
		// A row may have been renewed since. The CASE keeps PostgreSQL off the index by time.
		_, err = in.store.exec(ctx, "{delete inbox} WHERE queue = ? AND CASE WHEN created_at < {later} THEN 1 END = 1 AND message_id IN (?"+
			strings.Repeat(", ?", len(ids)-1)+")", append([]any{queue, age}, ids...)...)
	}
	return len(ids) == batchSize, err
}
