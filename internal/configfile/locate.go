package configfile

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/topology"
)

// Finder returns the place of a path of keys, and the path as errors should
// name it. It always finds the empty path.
type Finder func(path []string) (at Place, key string, found bool)

// Check resolves c, and records each mistake at the key that caused it.
func (es *Errors) Check(c topology.Config, find Finder) {
	_, err := c.Resolve()
	if err == nil {
		return
	}
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		e := &Error{Problem: err.Error(), Cause: err}
		e.Place, e.Key, _ = find(nil)
		if mistake, ok := errors.AsType[*topology.FieldError](err); ok {
			locate(e, mistake, c, find)
		}
		es.add(e)
	}
}

func locate(e *Error, mistake *topology.FieldError, c topology.Config, find Finder) {
	field := keysOf(mistake.Field)
	own, inherited := blocksOf(mistake, c)
	for _, block := range [][]string{own, inherited} {
		if at, key, ok := find(slices.Concat(block, field)); ok && block != nil {
			e.Place, e.Key, e.Problem = at, key, mistake.Problem
			return
		}
	}
	// The key itself is not written, so the message keeps the object and field.
	if at, key, ok := find(own); ok {
		e.Place, e.Key, e.Problem = at, key+"."+strings.Join(field, "."), mistake.Problem
	}
}

// blocksOf returns the block that describes an object, and the one it inherits from.
func blocksOf(mistake *topology.FieldError, c topology.Config) (own, inherited []string) {
	_, listedQueue := c.Queues[mistake.ID]
	_, listedExchange := c.Exchanges[mistake.ID]
	switch kind := mistake.Kind; {
	case kind == "requeue", kind == "binding" && mistake.ID == topology.RequeueID:
		return []string{"re-queue-config"}, nil
	case mistake.ID == topology.RequeueID:
		return []string{"re-queue-config", kind}, []string{"default-" + kind}
	case kind == "queue" && !listedQueue, kind == "exchange" && !listedExchange:
		return []string{"dead-letter-config", "dead-letter-" + kind}, nil
	default:
		return []string{kind + "s", mistake.ID}, []string{"default-" + kind}
	}
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// keysOf turns a Go field such as DeadLetterTo.RoutingKey into its keys.
func keysOf(field string) []string {
	return strings.Split(strings.ToLower(wordStart.ReplaceAllString(field, "$1-$2")), ".")
}
