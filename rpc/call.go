package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/request"
)

// Call sends req and waits for the reply until ctx ends. The deadline of ctx
// becomes the handler's. The message to gives the address, and any properties and
// headers; if req is nil, it gives the body too.
//
// The error is an [*Error] if the handler failed, and wraps [broker.ErrUnroutable]
// if no queue takes the request. It wraps [broker.ErrOutcomeUnknown] if the request
// may have been handled, because ctx ended or the connection was lost after it was
// sent. Call never sends a request twice.
func Call[Resp any](ctx context.Context, c *Client, to broker.Message, req any) (Resp, error) {
	return CallAs[Resp](ctx, c, jsonFormat, to, req)
}

// CallAs is [Call] for another format than JSON.
func CallAs[Resp any](ctx context.Context, c *Client, f *Format, to broker.Message, req any) (Resp, error) {
	var none Resp
	if req != nil {
		if err := f.encode(&to, req, isText(&to)); err != nil {
			return none, fmt.Errorf("%s: %w: %w", describe(&to), broker.ErrInvalid, err)
		}
	}
	makeRequest(ctx, &to)
	reply, err := c.roundTrip(ctx, &to)
	if err != nil {
		return none, fmt.Errorf("%s: %w", describe(&to), err)
	}
	if message := reply.Headers[HeaderError]; message != nil {
		return none, &Error{field.Text(message)}
	}
	resp, err := decode[Resp](f, reply)
	if err != nil && (!errors.Is(err, body.ErrNull) || !canBeNil[Resp]()) {
		return none, fmt.Errorf("%s: the reply: %w", describe(&to), err)
	}
	return resp, nil
}

// latestDeadline is the last time that [HeaderDeadline] can hold.
var latestDeadline = time.Unix(0, math.MaxInt64)

// makeRequest gives m headers of its own, with the deadline of ctx. The deadline
// is not sent as a TTL, since the broker would dead-letter what expires.
func makeRequest(ctx context.Context, m *broker.Message) {
	headers := make(map[string]any, len(m.Headers)+1)
	maps.Copy(headers, m.Headers)
	delete(headers, HeaderDeadline)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(latestDeadline) {
		headers[HeaderDeadline] = deadline.UnixNano()
	}
	// The property will hold the call's own id, which is all that a plain server sends back.
	if m.CorrelationID != "" && !request.IsID(m.CorrelationID) {
		headers[request.HeaderCorrelation] = m.CorrelationID
	}
	m.Headers = headers
	m.Transient = true // the caller's inbox would not outlive a restart of the broker either
	m.AllowUnroutable = false
}

func describe(m *broker.Message) string {
	if m.Exchange == "" {
		return fmt.Sprintf("calling queue %.64q", m.RoutingKey)
	}
	return fmt.Sprintf("calling exchange %.64q with key %.64q", m.Exchange, m.RoutingKey)
}
