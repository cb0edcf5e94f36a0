// Package migration names what a migration keeps on the broker while it works on
// a queue. Routers and later runs read a migration's state from which of these
// exist, so the names are a stored format.
package migration

import (
	"strings"

	"github.com/warren/warren/internal/field"
)

const (
	// Any is an exchange that exists while any migration is unfinished. It is
	// auto-delete, and bound to the Unfinished exchange of each.
	Any = "warren.migrating"

	// Notice is a queue that routers subscribe to and that never has a message.
	// Deleting it cancels them all, which tells them to read the state again.
	Notice = "warren.migrating.notice"

	// HeaderMoved holds the [Origin] of a moved message.
	HeaderMoved = "x-warren-moved"

	// HeaderLate has the same value on both copies of a late message: see Names.Late.
	HeaderLate = "x-warren-late"
)

const (
	backlog  = ".warren-backlog"
	arrivals = ".warren-arrivals"
	loader   = ".warren-load"
)

// Names are the objects of one queue's migration. They begin like the queue's
// name, so that the same permissions tend to cover them.
type Names struct {
	// Unfinished is the exchange that is made first and deleted last. While it
	// exists, nobody else declares or binds the queue.
	Unfinished string

	// Pause is an exchange that exists while routers must not consume.
	Pause string

	// Switch is an exchange that takes over the queue's bindings. It leads to the
	// queue if it is bound to it, and otherwise, through its alternate exchange
	// Detour, to Arrivals. So one step redirects all publishers, and no message
	// goes both ways or neither.
	Switch, Detour string

	// Backlog is the queue for the messages that the old queue had, and Arrivals
	// the one for those that are published meanwhile.
	Backlog, Arrivals string

	// Late is a queue with a second copy of the messages that were still in
	// Arrivals when the switch led to the queue again. Newer messages may have
	// overtaken them there, so a router takes them from here in their right place.
	Late string

	// LoadBacklog, LoadQueue and LoadLate are fanout exchanges that lead to
	// Backlog, to the new queue, and to both that and Late. A message that is sent
	// through one keeps its routing key.
	LoadBacklog, LoadQueue, LoadLate string

	// These exchanges exist while the queue is retired. LoadOther is a loader that
	// leads to the queue which takes its place. ExitBlocked records that its delay
	// exit may hold messages which it could not pass on.
	LoadOther, ExitBlocked string
}

// Of returns the names for queue.
func Of(queue string) Names {
	name := func(postfix string) string { return field.Postfixed(queue, postfix) }
	return Names{
		Unfinished: name(".warren-migrating"), Pause: name(".warren-pause"),
		Switch: name(".warren-switch"), Detour: name(".warren-detour"),
		Backlog: name(backlog), Arrivals: name(arrivals), Late: name(".warren-late"),
		LoadBacklog: name(".backlog" + loader), LoadQueue: name(loader), LoadLate: name(".late" + loader),
		LoadOther: name(".other" + loader), ExitBlocked: name(".warren-exit-blocked"),
	}
}

// IsLoader reports whether exchange is one that moved messages are sent through.
func IsLoader(exchange string) bool { return strings.HasSuffix(exchange, loader) }

// Owner returns the queue that a Backlog or Arrivals queue stands in for, and any
// other name as it is.
func Owner(queue string) string {
	return strings.TrimSuffix(strings.TrimSuffix(queue, backlog), arrivals)
}
