package warren

import (
	"fmt"
	"maps"
	"time"

	"github.com/warren/warren/internal/consume"
)

// Action is what the router does with a delivery.
type Action int

// The actions. Those for errors run from the least destructive to the most.
const (
	ActionAck        = Action(consume.Ack)        // acknowledge it
	ActionThrottle   = Action(consume.Throttle)   // hold the route for Outcome.Delay, and then run it again
	ActionRequeue    = Action(consume.Requeue)    // run it again as it is, after a pause
	ActionRetry      = Action(consume.Retry)      // make its next attempt after Outcome.Delay
	ActionDeadLetter = Action(consume.DeadLetter) // put a copy in the dead-letter queue
	ActionReject     = Action(consume.Reject)     // leave it to the broker's dead-lettering
	ActionDiscard    = Action(consume.Discard)    // acknowledge and log it
)

func (a Action) String() string {
	names := [...]string{"ack", "throttle", "requeue", "retry", "dead-letter", "reject", "discard"}
	if a < 0 || int(a) >= len(names) {
		return fmt.Sprintf("Action(%d)", int(a))
	}
	return names[a]
}

// Outcome is what an error means for its delivery.
type Outcome struct {
	Action    Action
	Delay     time.Duration  // of ActionThrottle and ActionRetry
	Permanent bool           // of ActionDeadLetter: retrying will not help
	Headers   map[string]any // to add to the copy; see WithHeaders
}

// OutcomeOf reads the error of a handler chain. An error with no marker is
// dead-lettered. Wrapped markers count: the outermost wins, and among joined
// errors the least destructive.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	o := Outcome{Action: ActionDeadLetter}
	switch err := err.(type) { //nolint:errorlint // this is the walk through the chain
	case *marker:
		if err.err != nil {
			o = OutcomeOf(err.err)
		}
		headers := merged(o.Headers, err.Headers)
		if err.Action != ActionAck {
			o = err.Outcome
		}
		o.Headers = headers
	case interface{ Unwrap() error }:
		if inner := err.Unwrap(); inner != nil {
			o = OutcomeOf(inner)
		}
	case interface{ Unwrap() []error }:
		var headers map[string]any
		first := true
		for _, inner := range err.Unwrap() {
			if inner == nil {
				continue
			}
			next := OutcomeOf(inner)
			if headers = merged(headers, next.Headers); first || next.gentlerThan(o) {
				o, first = next, false
			}
		}
		o.Headers = headers
	}
	return o
}

func (o Outcome) gentlerThan(other Outcome) bool {
	if o.Action != other.Action {
		return o.Action < other.Action
	}
	return o.Delay > other.Delay || other.Permanent && !o.Permanent
}

func merged(under, over map[string]any) map[string]any {
	if len(under) == 0 {
		return maps.Clone(over)
	}
	maps.Copy(under, over)
	return under
}

// RetryAfter has the message run again after d, on this queue alone and with
// Attempt one higher. The error may be nil.
func RetryAfter(err error, d time.Duration) error {
	return &marker{Outcome{Action: ActionRetry, Delay: max(d, 0)}, err}
}

// Throttle holds the whole route for d, as a 429 with Retry-After asks. The message
// then runs again before later ones, with no attempt counted. Handlers that are
// running go on, and so do other instances. The error may be nil.
func Throttle(err error, d time.Duration) error {
	return &marker{Outcome{Action: ActionThrottle, Delay: max(d, 0)}, err}
}

// Requeue has the message run again as it is, after a pause of up to a second. It
// uses up no attempt and no delivery limit. The error may be nil.
func Requeue(err error) error { return &marker{Outcome{Action: ActionRequeue}, err} }

// Reject leaves the message to the broker, which dead-letters it with no cause
// or, if the queue has no dead-lettering, drops it. The error may be nil.
func Reject(err error) error { return &marker{Outcome{Action: ActionReject}, err} }

// Discard drops the message and logs the error, which may be nil.
func Discard(err error) error { return &marker{Outcome{Action: ActionDiscard}, err} }

// Permanent marks an error that retrying will not help, so the message is
// dead-lettered at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &marker{Outcome{Action: ActionDeadLetter, Permanent: true}, err}
}

// WithHeaders attaches headers for the retry or dead-letter copy that err leads
// to, and leaves its outcome as it is. If err is nil, so is the result.
func WithHeaders(err error, headers map[string]any) error {
	if err == nil {
		return nil
	}
	return &marker{Outcome{Headers: headers}, err}
}

type marker struct {
	Outcome
	err error
}

func (m *marker) Unwrap() error { return m.err }

func (m *marker) Error() string {
	if m.err == nil {
		return "the handler asked to " + m.Action.String()
	}
	return m.err.Error()
}

// PanicError is a recovered panic.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }
