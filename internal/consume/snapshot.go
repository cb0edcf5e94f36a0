package consume

import (
	"slices"
	"sync"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// snapshot keeps a message as it arrived while a handler is free to change it.
// It reuses its memory, so a message that succeeds costs no allocation.
type snapshot struct {
	message broker.Message
	headers []header
	body    []byte
}

type header struct {
	name  string
	value any
}

var snapshots = sync.Pool{New: func() any { return new(snapshot) }}

func takeSnapshot(m *broker.Message) *snapshot {
	s := snapshots.Get().(*snapshot)
	s.message, s.body = *m, append(s.body[:0], m.Body...)
	for name, value := range m.Headers {
		s.headers = append(s.headers, header{name, field.Clone(value)})
	}
	return s
}

func (s *snapshot) restore() *broker.Message {
	m := s.message
	m.Body, m.Headers = slices.Clone(s.body), make(map[string]any, len(s.headers))
	for _, h := range s.headers {
		m.Headers[h.name] = field.Clone(h.value)
	}
	return &m
}

func (s *snapshot) release() {
	clear(s.headers)
	s.message, s.headers = broker.Message{}, s.headers[:0]
	snapshots.Put(s)
}
