package broker

import (
	"errors"
	"fmt"
	"slices"
)

// Why a message failed. Unless its error is ErrOutcomeUnknown, the broker does
// not have it. Each has an ErrorType method, which names it in telemetry.
var (
	// ErrUnroutable means that the exchange is missing or no queue is bound for the message.
	ErrUnroutable = newError("unroutable", "no queue would receive it")
	// ErrInvalid means that the message cannot be sent as it is.
	ErrInvalid = newError("invalid", "invalid message")
	// ErrRefused means that a queue was full or failing. Other queues of the
	// same exchange may have kept it, so there it is ErrOutcomeUnknown too.
	ErrRefused = newError("refused", "refused by a queue that is full or failing")
	// ErrOutcomeUnknown means that the broker may have the message. Sending it
	// again may duplicate it.
	ErrOutcomeUnknown = newError("unknown", "outcome unknown")
	// ErrBlocked means that a memory or disk alarm has stopped publishing.
	ErrBlocked = newError("blocked", "the broker is blocking publishers")
	// ErrClosed means that the broker, consumer or browser was closed.
	ErrClosed = newError("closed", "closed")
)

type typedError struct{ kind, text string }

func newError(kind, text string) error { return &typedError{kind, text} }

func (e *typedError) Error() string     { return e.text }
func (e *typedError) ErrorType() string { return e.kind }

// PublishError lists the messages of one Publish call that failed. The broker
// has all the others. errors.Is looks at every failure.
type PublishError struct {
	Failures []Failure // in the order of the call

	// These are set once a checkedPublisher has matched the error with its call.
	outcomes []outcome // one for each message of the call
	cause    error     // what the middleware returned
}

// Failure is one message that failed.
type Failure struct {
	Index   int // among the arguments of Publish
	Message *Message
	Err     error
}

func (e *PublishError) Error() string {
	for cause := e.cause; cause != nil; {
		inner, bare := cause.(*PublishError) //nolint:errorlint // a wrapper has words of its own
		if !bare {
			return cause.Error()
		}
		cause = inner.cause
	}
	if len(e.Failures) == 0 {
		return "publish failed"
	}
	first := e.Failures[0]
	text := fmt.Sprintf("publishing message %d", first.Index)
	if m := first.Message; m != nil {
		if m.ID != "" {
			text += fmt.Sprintf(" (id %.64q)", m.ID)
		}
		text += fmt.Sprintf(" to exchange %.64q with key %.64q", m.Exchange, m.RoutingKey)
	}
	text += fmt.Sprintf(": %v", first.Err)
	if more := len(e.Failures) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more failed)", more)
	}
	return text
}

// Unwrap returns the error of each failure, and any that middleware returned.
func (e *PublishError) Unwrap() []error {
	errs := make([]error, len(e.Failures), len(e.Failures)+1)
	for i, f := range e.Failures {
		errs[i] = f.Err
	}
	if e.cause != nil {
		errs = append(errs, e.cause)
	}
	return errs
}

// fits reports whether e can be the answer to a call with n messages.
func (e *PublishError) fits(n int) bool {
	return len(e.Failures) > 0 && (e.outcomes == nil || len(e.outcomes) == n) &&
		!slices.ContainsFunc(e.Failures, func(f Failure) bool { return f.Index < 0 || f.Index >= n || f.Err == nil })
}

// isAbout reports whether the failures of e are those of msgs.
func (e *PublishError) isAbout(msgs []*Message) bool {
	return e.fits(len(msgs)) &&
		!slices.ContainsFunc(e.Failures, func(f Failure) bool { return f.Message != nil && f.Message != msgs[f.Index] })
}

// wrappedPublishError returns the PublishError that err is or wraps. It does not
// look into joined errors, as the others among them may be about any message.
func wrappedPublishError(err error) *PublishError {
	for ; err != nil; err = errors.Unwrap(err) {
		if partial, ok := err.(*PublishError); ok { //nolint:errorlint // the loop unwraps
			return partial
		}
	}
	return nil
}

// unconfirmed is the error of a message whose fate err does not tell.
func unconfirmed(err error) error {
	return fmt.Errorf("%w: no confirm was seen for it, in a call that failed: %v", ErrOutcomeUnknown, err) //nolint:errorlint // the cause may be another message's
}

// Errors spreads the result of publishing n messages over them: element i is nil
// if the broker has message i. An error that is not a [*PublishError], or is that
// of a call with another number of messages, counts against them all. To publish
// through a wrapper that may change its calls, use [PublishEach].
func Errors(err error, n int) []error {
	errs := make([]error, n)
	if err == nil {
		return errs
	}
	if partial := wrappedPublishError(err); partial != nil && partial.fits(n) {
		for _, f := range partial.Failures {
			errs[f.Index] = f.Err
		}
		return errs
	}
	switch partial, ok := errors.AsType[*PublishError](err); {
	case ok && n > 1:
		err = unconfirmed(err)
	case ok && !partial.fits(n): // the message was split or merged, so a part may have arrived
		err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return slices.Repeat([]error{err}, n)
}
