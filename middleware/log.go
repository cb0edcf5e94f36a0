package middleware

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/text"
)

// LogHandler adds to each record what its context knows of the message being
// handled: queue, message_id, attempt, correlation_id, trace_id and the sender's
// info. Log with slog.InfoContext and its kin.
//
// Give it a handler of your own making. The one that slog.Default() starts with
// calls back into the default logger, and would deadlock after slog.SetDefault.
func LogHandler(next slog.Handler) slog.Handler { return logHandler{Handler: next} }

type logHandler struct {
	slog.Handler
	given []slog.Attr // to WithAttrs, since the last group began
}

func (h logHandler) Handle(ctx context.Context, r slog.Record) error {
	if attrs := logAttrs(ctx, warren.MessageFrom(ctx)); len(attrs) > 0 {
		for _, own := range h.given {
			attrs = withoutKey(attrs, own.Key)
		}
		for own := range r.Attrs {
			attrs = withoutKey(attrs, own.Key)
		}
		r = r.Clone()
		r.AddAttrs(attrs...)
	}
	return h.Handler.Handle(ctx, r)
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.Handler.WithAttrs(attrs), slices.Concat(h.given, attrs)}
}

func (h logHandler) WithGroup(name string) slog.Handler {
	return logHandler{Handler: h.Handler.WithGroup(name)}
}

func withoutKey(attrs []slog.Attr, key string) []slog.Attr {
	return slices.DeleteFunc(attrs, func(a slog.Attr) bool { return a.Key == key })
}

// The sender chooses its info, so the log takes only so much of it.
const maxInfoValues, maxInfoText = 16, 256

func logAttrs(ctx context.Context, m *warren.Message) (attrs []slog.Attr) {
	if m != nil {
		attrs = append(attrs, slog.String("queue", m.Queue), slog.String("message_id", m.ID), slog.Int("attempt", m.Attempt))
	}
	if id := CorrelationID(ctx); id != "" {
		attrs = append(attrs, slog.String("correlation_id", id))
	}
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		attrs = append(attrs, slog.String("trace_id", span.TraceID().String()))
	}
	if info := InfoFrom(ctx); info != nil {
		var group []slog.Attr
		for _, name := range slices.Sorted(maps.Keys(info))[:min(len(info), maxInfoValues)] {
			group = append(group, slog.String(name, text.Cut(info[name], maxInfoText)))
		}
		attrs = append(attrs, slog.GroupAttrs(headerInfo, group...))
	}
	return attrs
}
