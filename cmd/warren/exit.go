package main

import (
	"errors"
	"fmt"

	"github.com/warren/warren/deadletter"
)

// The exit codes. Scripts rely on them.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitAttention   = 3 // the command ran, and found or left something to look at
	exitBusy        = 4
	exitInterrupted = 130
	exitPipe        = 141 // whatever read the output has left
)

// exitError is an error with an exit code of its own.
type exitError struct {
	error
	code int
}

func usageError(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

func attention(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitAttention}
}

func exitCode(err error) int {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	if errors.Is(err, deadletter.ErrBusy) {
		return exitBusy
	}
	return exitFailed
}
