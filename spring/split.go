package spring

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// A packed body repeats a big-endian length and that many bytes.
const (
	headerBatchFormat = "springBatchFormat"
	headerBatchSize   = "amqp_batchSize"
	batchFormat       = "lengthHeader4"
	lengthSize        = 4
)

// The limits on a packed message. A part that fails is published by itself, so
// none may be larger than the broker takes.
const (
	maxParts        = 10_000
	maxPackedBytes  = 16 << 20 // once decompressed
	maxPartsHeaders = 32 << 20 // the headers' size times the parts, which each get a copy
)

// Split returns the messages packed in m by [Pack] or by Spring's
// BatchingRabbitTemplate, or none if m is not packed. It is for [warren.Unpack]:
//
//	r.Handle("clicks", h, warren.Unpack(spring.Split))
//
// Each part has m's properties, headers of its own, and an id made of m's id and
// its position, which is the same whenever m is delivered. If m has no id, its
// correlation id and content stand in. With neither, nothing tells m from an
// equal message, so the ids are random: a duplicate is safer than a loss.
//
// Split refuses bad framing, over 10,000 parts, and a compressed body that is
// over 16 MiB when plain.
func Split(m *broker.Message) ([]*broker.Message, error) {
	if field.Text(m.Headers[headerBatchFormat]) != batchFormat {
		return nil, nil
	}
	shared := *m
	shared.Headers = maps.Clone(m.Headers)
	delete(shared.Headers, headerBatchFormat)
	delete(shared.Headers, headerBatchSize)
	if err := decompress(&shared, maxPackedBytes); err != nil {
		return nil, fmt.Errorf("unpacking: %w", err)
	}
	bodies, err := frames(shared.Body)
	if err != nil {
		return nil, fmt.Errorf("unpacking: %w", err)
	}
	if size := headerSize(shared.Headers); size*len(bodies) > maxPartsHeaders {
		return nil, fmt.Errorf("unpacking: %d parts with %d bytes of headers each are over the limit of %d in all", len(bodies), size, maxPartsHeaders)
	}
	prefix := idPrefix(m)
	messages, parts := make([]broker.Message, len(bodies)), make([]*broker.Message, len(bodies))
	for i, body := range bodies {
		part := &messages[i]
		*part, parts[i] = shared, part
		part.ID, part.Body, part.Headers = prefix+strconv.Itoa(i), body, field.Clone(shared.Headers).(map[string]any)
	}
	return parts, nil
}

func frames(body []byte) (bodies [][]byte, err error) {
	if len(body) == 0 {
		return nil, errors.New("the body is empty")
	}
	for len(body) > 0 {
		if len(bodies) == maxParts {
			return nil, fmt.Errorf("over the limit of %d parts", maxParts)
		} else if len(body) < lengthSize {
			return nil, fmt.Errorf("the body ends within the length of part %d", len(bodies))
		}
		length := int(int32(binary.BigEndian.Uint32(body)))
		if body = body[lengthSize:]; length < 0 || length > len(body) {
			return nil, fmt.Errorf("part %d claims %d bytes, and %d are left", len(bodies), length, len(body))
		}
		bodies, body = append(bodies, body[:length:length]), body[length:]
	}
	return bodies, nil
}

func headerSize(headers map[string]any) int {
	_, size, _ := field.Normalize[map[string]any, broker.Decimal](headers) // the broker reports bad ones
	return size
}

// idPrefix is stored by whoever suppresses duplicates, so it must never change.
func idPrefix(m *broker.Message) string {
	if m.ID != "" && len(m.ID) <= field.MaxName-len("#9999") {
		return m.ID + "#"
	}
	header := field.Text(m.Headers["correlation-id"])
	if m.ID+m.CorrelationID+header == "" {
		return rand.Text() + "#"
	}
	info, _ := m.Headers["info"].(map[string]any)
	sent := field.Text(info["execution-time"])
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %q %q %q %d\n", m.ID, m.CorrelationID, header, sent, m.Exchange, m.RoutingKey, m.Timestamp.Unix())
	hash.Write(m.Body)
	return hex.EncodeToString(hash.Sum(nil)[:16]) + "#"
}
