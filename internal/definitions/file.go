package definitions

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
)

// The entries of a topology file, with the keys that an export can fill.
type (
	document struct {
		DefaultQueue *queue              `yaml:"default-queue,omitempty"`
		Exchanges    map[string]exchange `yaml:"exchanges,omitempty"`
		Queues       map[string]*queue   `yaml:"queues,omitempty"`
		Bindings     map[string]binding  `yaml:"bindings,omitempty"`

		taken map[string]int // how often each id of a binding was asked for
	}
	exchange struct {
		Name       text  `yaml:"name,omitempty"`
		Type       text  `yaml:"type,omitempty"`
		Durable    *bool `yaml:"durable,omitempty"`
		AutoDelete bool  `yaml:"auto-delete,omitempty"`
		Internal   bool  `yaml:"internal,omitempty"`
		External   bool  `yaml:"external,omitempty"`
		Arguments  table `yaml:"arguments,omitempty"`
	}
	queue struct {
		Name       text   `yaml:"name,omitempty"`
		Type       string `yaml:"type,omitempty"`
		Durable    *bool  `yaml:"durable,omitempty"`
		AutoDelete bool   `yaml:"auto-delete,omitempty"`
		TTL        string `yaml:"ttl,omitempty"`
		MaxLength  int64  `yaml:"max-length,omitempty"`
		MaxBytes   int64  `yaml:"max-bytes,omitempty"`
		Priority   int64  `yaml:"max-priority,omitempty"`
		Single     bool   `yaml:"single-active-consumer,omitempty"`
		DeadLetter *bool  `yaml:"dead-letter-enabled,omitempty"`
		Delays     *bool  `yaml:"delays,omitempty"`
		External   bool   `yaml:"external,omitempty"`
		Arguments  table  `yaml:"arguments,omitempty"`
	}
	binding struct {
		Exchange   text  `yaml:"exchange"`
		Queue      text  `yaml:"queue,omitempty"`
		ToExchange text  `yaml:"to-exchange,omitempty"`
		RoutingKey text  `yaml:"routing-key"`
		Arguments  table `yaml:"arguments,omitempty"`
	}
)

// text is a value that must not be read as a placeholder.
type text string

func (t text) MarshalYAML() (any, error) { return strings.ReplaceAll(string(t), "${", `\${`), nil }

// table is arguments, whose strings keep their type by being in quotes.
type table map[string]any

func (t table) MarshalYAML() (any, error) { return quoted(map[string]any(t)), nil }

func quoted(v any) any {
	switch v := v.(type) {
	case string:
		escaped, _ := text(v).MarshalYAML()
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: escaped.(string)}
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = quoted(v[i])
		}
		return out
	case map[string]any:
		out := map[string]any{}
		for name := range v {
			out[name] = quoted(v[name])
		}
		return out
	}
	return v
}

// idOf returns the id for a name, and the name if that is not the id. A key of the
// file cannot hold what looks like a placeholder.
func idOf(name string) (id string, stated text) {
	if id = strings.ReplaceAll(name, "${", "$ {"); id != name {
		stated = text(name)
	}
	return id, stated
}

func unlessTrue(flag bool) *bool {
	if flag {
		return nil
	}
	return &flag
}

const (
	deadLetterExchange = "x-dead-letter-exchange"
	deadLetterKey      = "x-dead-letter-routing-key"
	sharedExchange     = "warren.dlx"
)

// toFile writes e as a file, reads that back, and adds arguments until the queues
// that it declares are exactly those of e.
func (e *export) toFile() ([]byte, error) {
	doc := e.document()
	_, plan, err := doc.write()
	if err != nil {
		return nil, err
	}
	planned := map[string]topology.Arguments{}
	for _, q := range plan.Queues {
		planned[q.Name] = q.Arguments
	}
	for _, q := range e.Queues {
		id, _ := idOf(q.Name)
		entry := doc.Queues[id]
		for name := range planned[q.Name] {
			if q.Arguments[name] == nil {
				entry.Arguments[name] = nil
			}
		}
		for name, value := range q.Arguments {
			if !reflect.DeepEqual(planned[q.Name][name], value) {
				entry.Arguments[name] = value
			}
		}
	}
	data, _, err := doc.write()
	return data, err
}

func (doc *document) write() ([]byte, *topology.Plan, error) {
	var data bytes.Buffer
	encoder := yaml.NewEncoder(&data)
	encoder.SetIndent(2)
	if err := encoder.Encode(doc); err != nil {
		return nil, nil, err
	}
	c, err := file.Parse("the result", data.Bytes())
	if err != nil {
		return nil, nil, fmt.Errorf("a topology file cannot describe it:\n%w", err)
	}
	plan, err := c.Topology.Resolve()
	return data.Bytes(), plan, err
}

func (e *export) document() *document {
	doc := &document{Exchanges: map[string]exchange{}, Queues: map[string]*queue{}, Bindings: map[string]binding{}, taken: map[string]int{}}
	for _, x := range e.Exchanges {
		if id, name := idOf(x.Name); x.Name != "" {
			doc.Exchanges[id] = exchange{name, text(x.Type), unlessTrue(x.Durable), x.AutoDelete, x.Internal, false, table(x.Arguments)}
		}
	}
	// Warren's own way of dead-lettering needs no words.
	bound, implied := map[string]bool{}, map[string]bool{}
	for _, b := range e.Bindings {
		bound[b.Destination] = bound[b.Destination] || b.impliedByDeadLettering()
	}
	for _, q := range e.Queues {
		dlq := q.Name + ".dlq"
		implied[dlq] = bound[dlq] && !q.AutoDelete && q.Arguments[deadLetterExchange] == sharedExchange && q.Arguments[deadLetterKey] == dlq
	}
	for _, q := range e.Queues {
		id, _ := idOf(q.Name)
		doc.Queues[id] = queueEntry(q, implied[q.Name+".dlq"], implied[q.Name])
	}
	for _, b := range e.Bindings {
		if b.Source != "" && (!implied[b.Destination] || !b.impliedByDeadLettering()) {
			doc.addBinding(b)
		}
	}
	// Delays would add queues that the broker does not have.
	doc.DefaultQueue = &queue{Delays: new(false)}
	for _, q := range e.Queues {
		if id, _ := idOf(q.Name); e.delayed[q.Name] {
			doc.Queues[id].Delays = new(true)
		}
	}
	return doc
}

func (b object) impliedByDeadLettering() bool {
	return b.Source == sharedExchange && b.DestinationType == "queue" && b.RoutingKey == b.Destination && len(b.Arguments) == 0
}

// queueEntry uses the file's own keys where they say the same as an argument.
func queueEntry(q object, hasOwnDeadLetterQueue, isDeadLetterQueue bool) *queue {
	number := func(name string) int64 {
		n, _ := q.Arguments[name].(int64)
		return max(n, 0)
	}
	entry := &queue{
		Durable: unlessTrue(q.Durable), AutoDelete: q.AutoDelete, Single: q.Arguments["x-single-active-consumer"] == true,
		MaxLength: number("x-max-length"), MaxBytes: number("x-max-length-bytes"), Arguments: table{},
	}
	_, entry.Name = idOf(q.Name)
	if ttl := number("x-message-ttl"); ttl > 0 {
		entry.TTL = (time.Duration(ttl) * time.Millisecond).String()
	}
	stated, _ := q.Arguments["x-queue-type"].(string)
	switch kind := cmp.Or(stated, q.Type); kind {
	case "quorum":
	case "stream":
		entry.Arguments["x-queue-type"] = kind
	default:
		entry.Type, entry.Priority = "classic", number("x-max-priority")
	}
	switch to, deadLetters := q.Arguments[deadLetterExchange]; {
	case hasOwnDeadLetterQueue && !isDeadLetterQueue:
	case deadLetters:
		entry.Arguments[deadLetterExchange] = to
		if isDeadLetterQueue {
			entry.DeadLetter = new(true)
		}
	case !isDeadLetterQueue:
		entry.DeadLetter = new(false)
	}
	return entry
}

var builtIn = map[string]text{"amq.direct": "direct", "amq.fanout": "fanout", "amq.headers": "headers", "amq.match": "headers"}

// addBinding adds b, and as external whatever it names that the export lacks.
func (doc *document) addBinding(b object) {
	exchangeID := func(name string) text {
		id, stated := idOf(name)
		if _, listed := doc.Exchanges[id]; !listed {
			doc.Exchanges[id] = exchange{Name: stated, Type: builtIn[name], External: true}
		}
		return text(id)
	}
	entry := binding{Exchange: exchangeID(b.Source), RoutingKey: text(b.RoutingKey), Arguments: table(b.Arguments)}
	destination, stated := idOf(b.Destination)
	if b.DestinationType == "exchange" {
		entry.ToExchange = exchangeID(b.Destination)
	} else if entry.Queue = text(destination); doc.Queues[destination] == nil {
		doc.Queues[destination] = &queue{Name: stated, External: true}
	}
	doc.Bindings[doc.freeID(string(entry.Exchange)+"-to-"+destination)] = entry
}

func (doc *document) freeID(base string) string {
	if doc.taken[base]++; doc.taken[base] == 1 {
		return base
	}
	return doc.freeID(fmt.Sprintf("%s-%d", base, doc.taken[base]))
}
