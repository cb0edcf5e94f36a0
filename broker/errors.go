package broker

import (
	"errors"
	"fmt"
)

// Why a message failed. Unless its error is ErrOutcomeUnknown, the broker does
// not have it.
var (
	// ErrUnroutable means that the exchange is missing or no queue is bound for the message.
	ErrUnroutable = errors.New("no queue would receive it")
	// ErrInvalid means that the message cannot be sent as it is.
	ErrInvalid = errors.New("invalid message")
	// ErrRefused means that a queue was full or failing. Other queues of the
	// same exchange may have kept it, so there it is ErrOutcomeUnknown too.
	ErrRefused = errors.New("refused by a queue that is full or failing")
	// ErrOutcomeUnknown means that the broker may have the message. Sending it
	// again may duplicate it.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrBlocked means that a memory or disk alarm has stopped publishing.
	ErrBlocked = errors.New("the broker is blocking publishers")
	// ErrClosed means that the broker, consumer or browser was closed.
	ErrClosed = errors.New("closed")
)

// PublishError lists the messages of one Publish call that failed. The broker
// has all the others. errors.Is looks at every failure.
type PublishError struct {
	Failures []Failure // in the order of the call
}

// Failure is one message that failed.
type Failure struct {
	Index   int // among the arguments of Publish
	Message *Message
	Err     error
}

func (e *PublishError) Error() string {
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

// Unwrap returns the error of each failure.
func (e *PublishError) Unwrap() []error {
	errs := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		errs[i] = f.Err
	}
	return errs
}

// Errors spreads the result of publishing n messages over them: element i is nil
// if the broker has message i. An error that is not a [*PublishError], as a
// middleware may return, counts against them all.
func Errors(err error, n int) []error {
	errs := make([]error, n)
	if partial, ok := errors.AsType[*PublishError](err); ok && len(partial.Failures) > 0 {
		for _, f := range partial.Failures {
			if f.Index >= 0 && f.Index < n {
				errs[f.Index] = f.Err
			}
		}
		return errs
	}
	for i := range errs {
		errs[i] = err
	}
	return errs
}
