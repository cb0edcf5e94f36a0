package migration

import "github.com/warren/warren/internal/field"

// Origin is what a message loses by being sent again through a loader.
type Origin struct {
	Exchange string // the one it was first sent to
	Attempt  int
}

// Record puts o in the headers of a copy.
func (o Origin) Record(headers map[string]any) {
	headers[HeaderMoved] = map[string]any{"exchange": o.Exchange, "attempt": int64(o.Attempt)}
}

// TakeOrigin removes the traces of a migration from the headers of a message that
// came through exchange. It reports whether the message is a copy made by Record.
func TakeOrigin(exchange string, headers map[string]any) (o Origin, moved bool) {
	table, recorded := headers[HeaderMoved].(map[string]any)
	delete(headers, HeaderMoved)
	attempt, _ := field.Int(table["attempt"])
	o = Origin{Exchange: field.Text(table["exchange"]), Attempt: int(min(max(attempt, 1), 1<<30))}

	// The broker's record of a dead letter must name what is still there afterwards.
	deaths, _ := headers["x-death"].([]any)
	for _, entry := range deaths {
		if death, ok := entry.(map[string]any); ok {
			nameOwner(death, "queue")
			if recorded && IsLoader(field.Text(death["exchange"])) {
				death["exchange"] = o.Exchange
			}
		}
	}
	nameOwner(headers, "x-last-death-queue")
	return o, recorded && IsLoader(exchange) && len(o.Exchange) <= field.MaxName
}

// nameOwner replaces the name of a Backlog or Arrivals queue with that of its queue.
func nameOwner(table map[string]any, key string) {
	if name, ok := table[key].(string); ok {
		table[key] = Owner(name)
	}
}
