// Package rpc sends a request and waits for its reply.
//
// [Call] is the caller's side and [Handler] the server's. They use RabbitMQ's
// direct reply-to and the reply_to and correlation_id properties, so either side
// may be a program that does not use Warren.
//
// Bodies are JSON, except for these types:
//
//	[]byte           the body as it is
//	*broker.Message  the whole message, with its properties and headers
//	string           text, if the content type is text/plain
//	struct{}         whatever body is received is ignored
//
// [CallAs] and [HandlerAs] take another [Format] than JSON.
package rpc

import (
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// The headers of requests and replies.
const (
	// HeaderDeadline is when the caller gives up, in nanoseconds since 1970.
	HeaderDeadline = "x-warren-deadline"

	// HeaderError marks a reply as a failure, and holds its message.
	HeaderError = "x-warren-error"
)

// Error is what [Call] returns, as *Error, when the handler has failed.
//
// A handler may return one to refuse a request. The caller then has it at once,
// and the request is neither retried nor dead-lettered.
type Error struct{ Message string }

func (e *Error) Error() string { return e.Message }

// deadlineOf returns the deadline of a request, or the zero time.
func deadlineOf(m *broker.Message) time.Time {
	if nanos, ok := field.Int(m.Headers[HeaderDeadline]); ok {
		now := time.Now()
		return now.Add(time.Unix(0, nanos).Sub(now)) // on the monotonic clock, as the context's timer is
	}
	return time.Time{}
}
