package warren

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/topic"
)

// ErrNoHandler is the cause of a dead letter that no handler of a [Mux] matched.
var ErrNoHandler = errors.New("no handler matches")

// Mux is a [Handler] that passes each message to one of several. It goes by the
// type property, then by Spring's __TypeId__ header, then by other headers, then
// by routing key. A message that matches nothing goes to the fallback or, with
// none, is dead-lettered at once with [ErrNoHandler].
//
// The zero value is ready to use. Add all handlers before [Router.Run], which
// reports mistakes.
type Mux struct {
	types    map[string]Handler
	headers  []headerHandlers
	keys     []keyHandler
	fallback Handler

	all      []Handler
	events   []Event[any] // those that the route's queue must be able to receive
	mistakes []error
}

type headerHandlers struct {
	name    string
	byValue map[string]Handler
}

type keyHandler struct {
	pattern        string
	prefix, suffix string // of every key that matches; they rule out most keys cheaply
	Handler
}

func (k *keyHandler) matches(key string) bool {
	return strings.HasPrefix(key, k.prefix) && strings.HasSuffix(key, k.suffix) && topic.Match(k.pattern, key)
}

// Type has h handle the messages whose type property or __TypeId__ is name.
func (x *Mux) Type(name string, h Handler) {
	what := fmt.Sprintf("type %q", name)
	x.add(what, h)
	x.check(name != "", "%s is empty; Fallback takes messages with no type", what)
	x.check(x.types[name] == nil, "%s has two handlers", what)
	if x.types == nil {
		x.types = map[string]Handler{}
	}
	x.types[name] = h
}

// Header has h handle the messages whose header name has this value. A number or
// a boolean counts as its text. Names are tried in the order they were first added.
func (x *Mux) Header(name, value string, h Handler) {
	what := fmt.Sprintf("header %q with value %q", name, value)
	x.add(what, h)
	x.check(name != "", "%s has no name", what)
	i := slices.IndexFunc(x.headers, func(known headerHandlers) bool { return known.name == name })
	if i < 0 {
		i, x.headers = len(x.headers), append(x.headers, headerHandlers{name, map[string]Handler{}})
	}
	x.check(x.headers[i].byValue[value] == nil, "%s has two handlers", what)
	x.headers[i].byValue[value] = h
}

// Key has h handle the messages whose routing key matches pattern, in which, as
// in a topic binding, * stands for one word and # for any number. Patterns are
// tried in the order they were added.
func (x *Mux) Key(pattern string, h Handler) {
	what := fmt.Sprintf("key %q", pattern)
	x.add(what, h)
	partial := func(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") }
	x.check(!slices.ContainsFunc(strings.Split(pattern, "."), partial), "%s: * and # must be whole words, between dots", what)
	for _, k := range x.keys {
		// Read as a key, a pattern stands for all that it matches, unless it has a #.
		covered := k.pattern == pattern || k.pattern == "#" || !strings.Contains(pattern, "#") && topic.Match(k.pattern, pattern)
		x.check(!covered, "%s is never reached, as key %q comes first", what, k.pattern)
	}
	literals := strings.Split(strings.ReplaceAll(pattern, "#", "*"), "*")
	x.keys = append(x.keys, keyHandler{pattern, strings.TrimRight(literals[0], "."), strings.TrimLeft(literals[len(literals)-1], "."), h})
}

// Fallback has h handle the messages that match nothing else.
func (x *Mux) Fallback(h Handler) {
	x.add("the fallback", h)
	x.check(x.fallback == nil, "there are two fallbacks")
	x.fallback = h
}

func (x *Mux) add(what string, h Handler) {
	f, isFunc := h.(HandlerFunc)
	x.check(h != nil && (!isFunc || f != nil), "%s has a nil handler", what)
	x.all = append(x.all, h)
}

func (x *Mux) check(ok bool, format string, args ...any) {
	if !ok {
		x.mistakes = append(x.mistakes, fmt.Errorf("mux: "+format, args...))
	}
}

// CheckRoute implements [RouteChecker], for the mux and for its handlers.
func (x *Mux) CheckRoute(route RouteInfo) error {
	if x == nil || len(x.all) == 0 {
		return errors.New("mux: it has no handlers")
	}
	errs := slices.Clone(x.mistakes)
	for _, event := range x.events {
		errs = append(errs, event.checkRoute(route))
	}
	for _, h := range x.all {
		if c, ok := h.(RouteChecker); ok {
			errs = append(errs, c.CheckRoute(route))
		}
	}
	return errors.Join(errs...)
}

// Handle passes m to the handler that matches it.
func (x *Mux) Handle(ctx context.Context, m *Message) error {
	for _, name := range [...]string{m.Type, body.TypeID(m)} {
		if h := x.types[name]; h != nil {
			return h.Handle(ctx, m)
		}
	}
	for _, header := range x.headers {
		if value := m.Headers[header.name]; value != nil {
			if h := header.byValue[headerText(value)]; h != nil {
				return h.Handle(ctx, m)
			}
		}
	}
	for _, k := range x.keys {
		if k.matches(m.RoutingKey) {
			return k.Handle(ctx, m)
		}
	}
	if x.fallback != nil {
		return x.fallback.Handle(ctx, m)
	}
	return Permanent(x.noHandler(m))
}

func headerText(value any) string {
	switch value.(type) {
	case string, []byte:
		return field.Text(value)
	}
	return fmt.Sprint(value)
}

// noHandler names all that the mux has looked at in m.
func (x *Mux) noHandler(m *Message) error {
	tried := fmt.Sprintf("type %q", m.Type)
	if typeID := body.TypeID(m); typeID != "" {
		tried += fmt.Sprintf(", %s %.255q", body.HeaderTypeID, typeID)
	}
	for _, header := range x.headers {
		if value := m.Headers[header.name]; value != nil {
			tried += fmt.Sprintf(", %s %.255q", header.name, headerText(value))
		}
	}
	return fmt.Errorf("%w %s or routing key %q", ErrNoHandler, tried, m.RoutingKey)
}
