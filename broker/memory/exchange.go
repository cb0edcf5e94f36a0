package memory

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/topic"
	"github.com/warren/warren/topology"
)

type exchange struct {
	topology.ExchangeSpec
	bindings map[string][]binding // by routing key
}

// binding leads to a queue or to an exchange.
type binding struct {
	queue     *queue
	exchange  *exchange
	arguments map[string]any
}

func newExchange(spec topology.ExchangeSpec) *exchange {
	return &exchange{spec, map[string][]binding{}}
}

func (e *exchange) bind(key string, to binding) error {
	match, set := to.arguments["x-match"]
	if e.Type == topology.Headers && set && !oneOf("all", "any", "all-with-x", "any-with-x")(match) {
		return fmt.Errorf("x-match is %#v, not all, any, all-with-x or any-with-x", match)
	}
	if !slices.ContainsFunc(e.bindings[key], func(have binding) bool {
		return have.queue == to.queue && have.exchange == to.exchange && reflect.DeepEqual(have.arguments, to.arguments)
	}) {
		e.bindings[key] = append(e.bindings[key], to)
	}
	return nil
}

// unbind removes the bindings to a queue or exchange that is gone, and with them
// each auto-delete exchange that had no others.
func (v *vhost) unbind(gone binding) {
	for name, e := range v.exchanges {
		had := len(e.bindings)
		for key, bindings := range e.bindings {
			e.bindings[key] = slices.DeleteFunc(bindings, func(to binding) bool {
				return to.queue == gone.queue && to.exchange == gone.exchange
			})
			if len(e.bindings[key]) == 0 {
				delete(e.bindings, key)
			}
		}
		if e.AutoDelete && had > 0 && len(e.bindings) == 0 {
			delete(v.exchanges, name)
			v.unbind(binding{exchange: e})
		}
	}
}

// route returns the queues that m reaches, each once however many ways lead there.
func (v *vhost) route(m *message) []*queue {
	var queues []*queue
	var visited []*exchange
	var visit func(*exchange)
	visit = func(e *exchange) {
		if e == nil || slices.Contains(visited, e) {
			return
		}
		visited = append(visited, e)
		matches := v.matches(e, m)
		for _, to := range matches {
			if to.queue != nil {
				queues = append(queues, to.queue)
			}
			visit(to.exchange)
		}
		if alternate, ok := e.Arguments["alternate-exchange"].(string); ok && len(matches) == 0 {
			visit(v.exchanges[alternate])
		}
	}
	visit(v.exchanges[m.Exchange])
	slices.SortFunc(queues, func(a, b *queue) int { return cmp.Compare(a.spec.Name, b.spec.Name) })
	return slices.Compact(queues)
}

func (v *vhost) matches(e *exchange, m *message) (matches []binding) {
	if e.Type == topology.Direct {
		for _, key := range m.keys() {
			matches = append(matches, e.bindings[key]...)
			if q := v.queues[key]; e.Name == "" && q != nil {
				matches = append(matches, binding{queue: q})
			}
		}
		return matches
	}
	keys := m.keys()
	for pattern, bindings := range e.bindings {
		if e.Type == topology.Topic && !slices.ContainsFunc(keys, func(key string) bool { return topic.Match(pattern, key) }) {
			continue
		}
		for _, to := range bindings {
			if e.Type != topology.Headers || headersMatch(to.arguments, m.Headers) {
				matches = append(matches, to)
			}
		}
	}
	return matches
}

func headersMatch(arguments, headers map[string]any) bool {
	mode, _ := arguments["x-match"].(string)
	mode, withX := strings.CutSuffix(mode, "-with-x")
	anyWillDo := mode == "any"
	for name, want := range arguments {
		if name == "x-match" || strings.HasPrefix(name, "x-") && !withX {
			continue
		}
		have, present := headers[name] // a nil argument asks only for presence
		matched := present && (want == nil || reflect.DeepEqual(bare(want, time.Time.Unix), bare(have, time.Time.UnixMilli)))
		if matched == anyWillDo {
			return matched
		}
	}
	return !anyWillDo
}

// bare strips a value of what a headers exchange overlooks: the width of a
// number, and whether bytes are text. RabbitMQ reads a time as a number, in one
// unit on a binding and another on a message, so equal times do not match.
func bare(v any, number func(time.Time) int64) any {
	switch v := v.(type) {
	case time.Time:
		return number(v)
	case []byte:
		return string(v)
	case float32:
		return float64(v)
	}
	if n, ok := field.Int(v); ok {
		return n
	}
	return v
}
