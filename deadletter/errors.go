package deadletter

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

var (
	// ErrBusy means that someone else is reading the queue. Nothing was done.
	ErrBusy = errors.New("someone else is browsing or replaying it")

	// ErrRisky means that looking at the queue may harm it, for the reason that
	// the error gives. Nothing was done. See [Queue.AcceptRisk].
	ErrRisky = errors.New("looking may do harm")
)

// explained is an error in plain words, in place of the AMQP client's.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }

// isPlain reports whether err already says in plain words what happened.
func isPlain(err error) bool {
	return errors.Is(err, topology.ErrNotFound) || errors.Is(err, topology.ErrAccessRefused) || errors.Is(err, context.Canceled)
}

// cutShort explains the failure of a channel that held letters.
func (q Queue) cutShort(err error) error {
	if err == nil || isPlain(err) {
		return err
	}
	return explained{fmt.Sprintf("the connection to the broker was lost; the remaining letters are still in %q", q.Name), err}
}

// notSent explains why the broker did not confirm a letter's copy.
func (q Queue) notSent(to string, err error) error {
	why := fmt.Sprintf("sending to queue %q: %v", to, err)
	switch status := q.Broker.Status(); {
	case status.Blocked != "":
		why = fmt.Sprintf("the broker has an alarm (%s) and takes no messages", status.Blocked)
	case isPlain(err):
	case !status.Connected:
		why = "the connection to the broker was lost"
	case errors.Is(err, broker.ErrOutcomeUnknown), errors.Is(err, context.DeadlineExceeded):
		why = fmt.Sprintf("the broker did not confirm what was sent to queue %q", to)
	}
	return explained{fmt.Sprintf("%s; the remaining letters are still in %q", why, q.Name), err}
}
