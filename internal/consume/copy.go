package consume

import (
	"maps"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/resend"
	"github.com/warren/warren/topology"
)

// markCopy makes out, which m was forwarded as, a copy that records its origin.
func markCopy(out, m *broker.Message, extra map[string]any) {
	out.TTL, out.Delay, out.Transient, out.AllowUnroutable = 0, 0, false, false
	resend.KeepProperties(out, m)
	maps.Copy(out.Headers, extra)
	out.Headers[broker.HeaderOriginalExchange] = m.Exchange
	out.Headers[broker.HeaderOriginalRoutingKey] = m.RoutingKey
	out.Headers[broker.HeaderOriginalQueue] = m.Queue
}

func retryCopy(m *broker.Message, attempt int, extra map[string]any) *broker.Message {
	// A dead letter that is itself retried must keep its cause and origin.
	out, earlier := m.Forward(), map[string]any{}
	for name, value := range m.Headers {
		if _, kept := out.Headers[name]; !kept {
			earlier[name] = value
		}
	}
	markCopy(out, m, extra)
	out.Exchange, out.RoutingKey = "", m.Queue
	out.Headers[broker.HeaderAttempt] = int64(attempt)
	if len(earlier) > 0 {
		out.Headers[broker.HeaderArrivedWith] = earlier
	}
	return out
}

func deadLetterCopy(m *broker.Message, to *topology.DeadLetterRoute, cause map[string]any) *broker.Message {
	out := m.Forward()
	markCopy(out, m, cause)
	out.Exchange = to.Exchange
	if to.RoutingKey != "" {
		out.RoutingKey = to.RoutingKey
	}
	if _, counted := out.Headers[broker.HeaderFailedAttempts]; !counted {
		out.Headers[broker.HeaderFailedAttempts] = int64(m.Attempt)
	}
	out.Headers[broker.HeaderDeadLetterExchange] = to.Exchange
	if to.Queue != "" {
		out.Headers[broker.HeaderDeadLetterQueue] = to.Queue
	}
	return out
}

// withCause returns the headers of a dead letter, with err as its cause unless
// middleware has given it one.
func withCause(headers map[string]any, err error) map[string]any {
	all := map[string]any{broker.HeaderException: brief(err), broker.HeaderFailedAt: time.Now().UTC().Format(field.TimeLayout)}
	maps.Copy(all, headers)
	return all
}
