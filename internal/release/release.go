// Package release knows how the releases of RabbitMQ differ.
package release

import (
	"fmt"
	"maps"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// AtLeast reports whether version, as a broker announces it, is major.minor or later.
func AtLeast(version string, major, minor int) bool {
	var hasMajor, hasMinor int
	_, _ = fmt.Sscanf(version, "%d.%d", &hasMajor, &hasMinor) // an unknown version counts as old
	return hasMajor > major || hasMajor == major && hasMinor >= minor
}

// FitQueue returns the nearest thing to q that the given version accepts.
//
// RabbitMQ 4.3 refuses a queue that is neither durable nor exclusive, so that is
// made durable. It also refuses the arguments of features that it no longer has,
// so those are left out.
func FitQueue(version string, q topology.QueueSpec) topology.QueueSpec {
	if !AtLeast(version, 4, 3) {
		return q
	}
	q.Durable = q.Durable || !q.Exclusive
	q.Arguments = maps.Clone(q.Arguments)
	delete(q.Arguments, "x-queue-mode")
	delete(q.Arguments, "x-queue-master-locator")
	if storage, _ := field.Int(q.Arguments["x-queue-version"]); storage == 1 {
		delete(q.Arguments, "x-queue-version")
	}
	if q.Arguments["x-queue-type"] != string(topology.Quorum) {
		delete(q.Arguments, "x-consumer-timeout")
	}
	return q
}

// PriorityDelaysExpiry reports whether a message of high priority in a quorum
// queue keeps the other messages from expiring on time. Earlier versions have no
// priorities there, and later ones expire each priority by itself.
func PriorityDelaysExpiry(version string) bool {
	return AtLeast(version, 4, 0) && !AtLeast(version, 4, 3)
}
