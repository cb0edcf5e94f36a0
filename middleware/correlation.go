package middleware

import (
	"cmp"
	"context"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/request"
	"github.com/warren/warren/internal/wrap"
)

type correlationKey struct{}

// correlated is context.WithValue in one allocation.
type correlated struct {
	context.Context
	id string
}

func (c *correlated) Value(key any) any {
	if key == (correlationKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// WithCorrelationID returns a context whose messages are published with id,
// such as the id of the HTTP request that caused them.
func WithCorrelationID(ctx context.Context, id string) context.Context { return &correlated{ctx, id} }

// CorrelationID returns the correlation id in ctx, or "".
func CorrelationID(ctx context.Context) string {
	if c, ok := ctx.Value(correlationKey{}).(*correlated); ok {
		return c.id
	}
	return ""
}

// Correlation puts the message's correlation id in the context. A message that
// has none takes its own id, or a new one, and keeps it through its retries.
func Correlation() warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return wrap.Handler(next, func(ctx context.Context, m *warren.Message) error {
			id := correlationOf(m)
			if id != "" {
				return next.Handle(WithCorrelationID(ctx, id), m)
			}
			if id = m.ID; id == "" {
				id = uuid.NewString()
			}
			if err := next.Handle(WithCorrelationID(ctx, id), m); err != nil {
				return warren.WithHeaders(err, map[string]any{request.HeaderCorrelation: id})
			}
			return nil
		})
	}
}

// SendCorrelation gives each message a correlation id: its own, the context's,
// the trace id, or a new one, whichever comes first. The request of a call carries
// it in a header alone, since its property tells one call from another.
func SendCorrelation() broker.PublishMiddleware {
	return func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			inherited := CorrelationID(ctx)
			if span := trace.SpanContextFromContext(ctx); inherited == "" && span.HasTraceID() {
				inherited = span.TraceID().String()
			}
			if len(msgs) == 1 && needsNoID(msgs[0], inherited) {
				return next.Publish(ctx, msgs...)
			}
			return next.Publish(ctx, edited(msgs, func(_ int, m *broker.Message) {
				if m.CorrelationID == "" && isReply(m, warren.MessageFrom(ctx)) {
					m.CorrelationID = warren.MessageFrom(ctx).CorrelationID
				}
				id := cmp.Or(correlationOf(m), inherited)
				if id == "" {
					id = uuid.NewString()
				}
				m.CorrelationID, m.Headers[request.HeaderCorrelation] = cmp.Or(m.CorrelationID, id), id
			})...)
		})
	}
}

// needsNoID reports whether m is a call's reply, whose receiver knows the id, or a
// request with no id to pass on, whose handler takes the message's own.
func needsNoID(m *broker.Message, inherited string) bool {
	return m != nil && request.IsID(m.CorrelationID) && (m.ReplyTo == "" && !isCopy(m) || inherited == "")
}

func isReply(m, handled *broker.Message) bool {
	return handled != nil && handled.ReplyTo != "" && m.Exchange == "" && m.RoutingKey == handled.ReplyTo
}

// correlationOf returns the id that m shares with related messages, or "".
func correlationOf(m *broker.Message) string {
	if m.CorrelationID != "" && !request.IsID(m.CorrelationID) {
		return m.CorrelationID
	}
	if id := field.Text(m.Headers[request.HeaderCorrelation]); len(id) <= field.MaxName {
		return id
	}
	return ""
}
