// Package resend helps to send a delivered message again without losing what its
// sender said.
package resend

import (
	"maps"

	"github.com/warren/warren/broker"
)

// KeepProperties records in the headers of out, which is a copy of m, those of
// m's properties that a copy cannot have. The broker would refuse another user's
// id, would route a CC again, and would let a TTL delete a dead letter.
func KeepProperties(out, m *broker.Message) {
	for _, name := range []string{broker.HeaderOriginalUserID, broker.HeaderOriginalExpiration, broker.HeaderOriginalCC} {
		if recorded, ok := m.Headers[name]; ok { // m is a copy itself
			out.Headers[name] = recorded
		}
	}
	if m.UserID != "" {
		out.Headers[broker.HeaderOriginalUserID] = m.UserID
	}
	if m.TTL > 0 {
		out.Headers[broker.HeaderOriginalExpiration] = m.TTL.Milliseconds()
	}
	if cc, ok := m.Headers["CC"]; ok {
		out.Headers[broker.HeaderOriginalCC] = cc
	}
}

// Unchanged returns a copy of m for the given queue. Unlike [broker.Message.Forward],
// it keeps the headers that record retries and failures.
func Unchanged(m *broker.Message, queue string) *broker.Message {
	out := *m
	out.Exchange, out.RoutingKey, out.Headers = "", queue, maps.Clone(m.Headers)
	out.Queue, out.Attempt, out.Redelivered, out.UserID, out.TTL = "", 0, false, "", 0
	KeepProperties(&out, m)
	delete(out.Headers, "CC")
	return &out
}
