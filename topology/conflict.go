package topology

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// ConflictError reports an object that exists with other settings. Its first
// fields are the difference that matters most.
type ConflictError struct {
	Kind       string // "queue" or "exchange"
	Name       string
	Argument   string // or flag, such as "durable"
	Want, Have string // in quotes, or "none" if absent

	// Others are a queue's further differences. A Declarer tells only one, and
	// leaves this empty.
	Others []Difference
}

// Difference is an argument or flag that a queue has otherwise than it should.
type Difference struct {
	Argument string `json:"argument"`
	Want     string `json:"want"`
	Have     string `json:"have"`
}

func (e *ConflictError) Error() string {
	text := fmt.Sprintf("%s %q exists with %s = %s, but the topology wants %s", e.Kind, e.Name, e.Argument, e.Have, e.Want)
	for _, d := range e.Others {
		text += fmt.Sprintf("; %s is %s, not %s", d.Argument, d.Have, d.Want)
	}
	if e.Kind == "queue" {
		return text + `; change the queue with "warren topology migrate", match it, or mark it External`
	}
	return text + "; match it, or mark it External"
}

// Differences returns how the broker's queue differs from q, as far as AMQP can
// tell. There are none if the queue is missing, or has a shape that q accepts.
func (q QueueSpec) Differences(ctx context.Context, d Declarer) ([]Difference, error) {
	_, err := d.InspectQueue(ctx, q.Name)
	if err == nil {
		err = declareQueue(ctx, d, q) // changes nothing, since it exists
	}
	if conflict, conflicting := errors.AsType[*ConflictError](err); conflicting {
		return append([]Difference{{conflict.Argument, conflict.Want, conflict.Have}}, conflict.Others...), nil
	} else if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return nil, err
}

// declareQueue declares q, and accepts an existing queue in any shape that q allows.
func declareQueue(ctx context.Context, d Declarer, q QueueSpec) error {
	err := d.DeclareQueue(ctx, q)
	conflict, conflicting := errors.AsType[*ConflictError](err)
	if !conflicting {
		return err
	}
	for _, shape := range q.acceptedShapes() {
		if d.DeclareQueue(ctx, shape) == nil {
			return nil
		}
	}
	return allDifferences(ctx, d, q, conflict)
}

// acceptedShapes returns the other ways in which q may already exist.
func (q QueueSpec) acceptedShapes() []QueueSpec {
	shapes := []QueueSpec{q}
	for _, changes := range []Arguments{q.Former, q.AlsoAccept} {
		if len(changes) > 0 {
			for _, shape := range shapes {
				shapes = append(shapes, shape.with(changes))
			}
		}
	}
	return shapes[1:]
}

// with returns q with these arguments set, or left out where they are nil.
func (q QueueSpec) with(changes Arguments) QueueSpec {
	q.Arguments = cloned(q.Arguments)
	maps.Copy(q.Arguments, changes)
	maps.DeleteFunc(q.Arguments, func(_ string, v any) bool { return v == nil })
	return q
}

// allDifferences finds the rest of a conflict. The broker tells one difference at
// a time, so it asks again with the broker's value in place of its own.
func allDifferences(ctx context.Context, d Declarer, q QueueSpec, first *ConflictError) *ConflictError {
	var found []Difference
	for c, more := first, true; more; c, more = errors.AsType[*ConflictError](d.DeclareQueue(ctx, q)) {
		if slices.ContainsFunc(found, func(f Difference) bool { return f.Argument == c.Argument }) {
			break // the broker cut its text short, so its value is not known
		}
		found = append(found, Difference{c.Argument, c.Want, c.Have})
		switch have := argumentValue(c.Argument, c.Have); c.Argument {
		case "durable":
			q.Durable = have == true
		case "auto_delete":
			q.AutoDelete = have == true
		default:
			q = q.with(Arguments{c.Argument: have})
		}
	}
	// The type comes first, as most other differences follow from it. What would
	// be accepted by itself comes last.
	rank := func(f Difference) int {
		if _, former := q.Former[f.Argument]; former || q.AlsoAccept[f.Argument] != nil {
			return 2
		} else if f.Argument == "x-queue-type" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(found, func(a, b Difference) int { return rank(a) - rank(b) })
	if lead := &found[0]; lead.Argument == "x-queue-type" && lead.Have == "none" && q.Type != Classic {
		lead.Have = `"classic"` // what a queue is when nobody said
	}
	return &ConflictError{
		Kind: first.Kind, Name: first.Name, Argument: found[0].Argument, Want: found[0].Want, Have: found[0].Have,
		Others: append([]Difference(nil), found[1:]...),
	}
}

// argumentValue reads a value as a ConflictError shows it.
func argumentValue(argument, shown string) any {
	if shown == "none" {
		return nil
	}
	text := strings.TrimSuffix(strings.TrimPrefix(shown, `"`), `"`)
	if strings.HasPrefix(argument, "x-dead-letter-") { // a name, whatever it looks like
		return text
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	if flag, err := strconv.ParseBool(text); err == nil {
		return flag
	}
	return text
}
