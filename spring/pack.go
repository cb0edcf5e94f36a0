package spring

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"reflect"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
)

// Packing bounds the messages that [Pack] makes. The zero value works.
type Packing struct {
	MaxMessages int // in one pack; default 100, at most 10,000
	MaxBytes    int // of one pack's body; default 128 KiB, at most 16 MiB
}

// Pack sends runs of small messages as one, in Spring's batch format, which
// spares the broker most of its work. Every consumer must read that format:
// Spring's listeners do, and a route does with [Split].
//
// It merges only neighbours in one Publish call that differ in nothing but
// their bodies and have no ID, so no property is lost, order is kept, and no
// message waits. The others are sent as they are. Errors name the caller's
// messages, and those of one pack share its fate.
//
// Put it before [middleware.Outgoing], which makes every message different by
// giving it a correlation id. [Config.Dial] does.
func Pack(p Packing) broker.PublishMiddleware {
	p.MaxMessages = min(cmp.Or(p.MaxMessages, 100), maxParts)
	p.MaxBytes = min(cmp.Or(p.MaxBytes, 128<<10), maxPackedBytes)
	return func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			if len(msgs) < 2 {
				return next.Publish(ctx, msgs...)
			}
			var packs []*broker.Message
			var counts []int
			for rest := msgs; len(rest) > 0; {
				n, size := p.run(rest)
				packs, counts, rest = append(packs, pack(rest[:n], size)), append(counts, n), rest[n:]
			}
			if err := next.Publish(ctx, packs...); err != nil {
				return spread(err, counts, msgs)
			}
			return nil
		})
	}
}

// run returns how many of the first messages go together, and their packed size.
func (p Packing) run(msgs []*broker.Message) (n, size int) {
	first := msgs[0]
	if !packable(first) {
		return 1, 0
	}
	most := min(len(msgs), p.MaxMessages)
	for n, size = 1, lengthSize+len(first.Body); n < most; n++ {
		m := msgs[n]
		if m == nil || size+lengthSize+len(m.Body) > p.MaxBytes || !alike(first, m) {
			break
		}
		if size += lengthSize + len(m.Body); n == 1 { // leave room for the headers that are added on the way
			most = min(most, maxPartsHeaders/(headerSize(first.Headers)+1<<10))
		}
	}
	return n, size
}

func packable(m *broker.Message) bool {
	if m == nil || m.ID != "" {
		return false
	}
	// A reader would take a compressed part's encoding to be that of the pack.
	compression, _ := body.SplitEncoding(m.ContentEncoding)
	_, packed := m.Headers[headerBatchFormat]
	_, counted := m.Headers[headerBatchSize]
	_, isCopy := m.Headers[broker.HeaderOriginalQueue] // a retry or dead letter stays by itself
	return compression == "" && !packed && !counted && !isCopy
}

// alike reports whether a and b differ in nothing but their bodies.
func alike(a, b *broker.Message) bool {
	return a.Exchange == b.Exchange && a.RoutingKey == b.RoutingKey && a.ID == b.ID && a.Timestamp.Equal(b.Timestamp) &&
		a.CorrelationID == b.CorrelationID && a.Type == b.Type && a.ContentType == b.ContentType && a.ContentEncoding == b.ContentEncoding &&
		a.ReplyTo == b.ReplyTo && a.AppID == b.AppID && a.UserID == b.UserID && a.Priority == b.Priority &&
		a.TTL == b.TTL && a.Delay == b.Delay && a.AllowUnroutable == b.AllowUnroutable && a.Transient == b.Transient &&
		a.Queue == b.Queue && a.Attempt == b.Attempt && a.Redelivered == b.Redelivered &&
		maps.EqualFunc(a.Headers, b.Headers, reflect.DeepEqual)
}

func pack(run []*broker.Message, size int) *broker.Message {
	if len(run) == 1 {
		return run[0]
	}
	packed := *run[0]
	packed.Headers = map[string]any{headerBatchFormat: batchFormat, headerBatchSize: int32(len(run))}
	maps.Copy(packed.Headers, run[0].Headers)
	packed.Body = make([]byte, 0, size)
	for _, m := range run {
		packed.Body = append(binary.BigEndian.AppendUint32(packed.Body, uint32(len(m.Body))), m.Body...)
	}
	return &packed
}

// spread gives each pack's error to the messages in it.
func spread(err error, counts []int, msgs []*broker.Message) error {
	var failures []broker.Failure
	first := 0
	for i, err := range broker.Errors(err, len(counts)) {
		for j := first; err != nil && j < first+counts[i]; j++ {
			failures = append(failures, broker.Failure{Index: j, Message: msgs[j], Err: err})
		}
		first += counts[i]
	}
	return &broker.PublishError{Failures: failures}
}
