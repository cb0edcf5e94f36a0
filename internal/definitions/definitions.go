// Package definitions turns the definitions that RabbitMQ exports into a topology file.
package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/settings"
)

// MaxSize is the largest export that is read.
const MaxSize = 64 << 20

// export has only the parts of an export that describe a topology. Users,
// passwords and the URLs of shovels are never read.
type export struct {
	RabbitVersion string `json:"rabbit_version"`
	Exchanges     []object
	Queues        []object
	Bindings      []object
	Policies      []object

	delayed map[string]bool // the queues that have a delay exit
}

// object is an exchange, queue, binding or policy.
type object struct {
	Name, VHost, Type string
	Durable, Internal bool
	AutoDelete        bool `json:"auto_delete"`
	Arguments         arguments

	Source, Destination string
	DestinationType     string `json:"destination_type"`
	RoutingKey          string `json:"routing_key"`
}

type arguments map[string]any

func (a *arguments) UnmarshalJSON(data []byte) (err error) {
	if string(data) != "[]" { // as old versions write an empty table
		*a, err = settings.JSONObject(string(data))
	}
	return err
}

func parse(data []byte) (e export, err error) {
	if len(data) > MaxSize {
		return e, fmt.Errorf("it is over %d MiB", MaxSize>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return e, err
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) { // package json would change the name without a word
			return e, fmt.Errorf("line %d: it is not UTF-8", number)
		}
	}
	err = json.Unmarshal(data, &e)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return e, fmt.Errorf("line %d: it is not JSON: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	} else if err != nil {
		return e, fmt.Errorf("it is not an export of RabbitMQ's definitions: %w", err)
	}
	if e.Exchanges == nil && e.Queues == nil && e.Bindings == nil && e.RabbitVersion == "" {
		return e, errors.New("it is not an export of RabbitMQ's definitions: it lists no exchanges, queues or bindings")
	}
	return e, nil
}

// Detect reports whether data is an export.
func Detect(data []byte) bool {
	_, err := parse(data)
	return err == nil
}

// Convert returns a topology file that declares exactly the exchanges, queues and
// bindings of one virtual host in the export data, and notes on what it left out.
// The vhost may be empty if the export has objects in only one.
func Convert(data []byte, vhost string) (yaml []byte, notes []string, err error) {
	e, err := parse(data)
	if err != nil {
		return nil, nil, err
	}
	if err := e.keep(vhost); err != nil {
		return nil, nil, err
	}
	for _, p := range e.Policies {
		notes = append(notes, fmt.Sprintf("The policy %q is not part of a topology, and stays on the broker.", p.Name))
	}
	yaml, err = e.toFile()
	return yaml, notes, err
}

// keep drops what belongs to other virtual hosts, and what Warren or the broker
// declares by itself.
func (e *export) keep(vhost string) error {
	hosts := map[string]bool{}
	for _, o := range slices.Concat(e.Exchanges, e.Queues, e.Bindings) {
		if o.VHost != "" { // the export of a single virtual host does not name it
			hosts[o.VHost] = true
		}
	}
	names := slices.Sorted(maps.Keys(hosts))
	switch {
	case vhost == "" && len(names) > 1:
		return fmt.Errorf("it has several virtual hosts; choose one of %q with --vhost", names)
	case vhost != "" && len(names) > 0 && !hosts[vhost]:
		return fmt.Errorf("it has nothing in the virtual host %q, only in %q", vhost, names)
	case vhost == "" && len(names) == 1:
		vhost = names[0]
	}
	e.delayed = map[string]bool{}
	for _, q := range e.Queues {
		if cmp.Or(q.VHost, vhost) == vhost && ladder.Owns(q.Name) {
			e.delayed[field.Text(q.Arguments[deadLetterKey])] = true
		}
	}
	for _, list := range []*[]object{&e.Exchanges, &e.Queues, &e.Bindings, &e.Policies} {
		*list = slices.DeleteFunc(*list, func(o object) bool {
			return cmp.Or(o.VHost, vhost) != vhost || generated(o.Name) || generated(o.Source) || generated(o.Destination)
		})
	}
	if len(e.Exchanges)+len(e.Queues)+len(e.Bindings) == 0 {
		return errors.New("it has no exchanges, queues or bindings to import")
	}
	return nil
}

func generated(name string) bool {
	return ladder.Owns(name) || strings.HasPrefix(name, "warren.migrating") || strings.Contains(name, ".warren-") ||
		strings.HasPrefix(name, "amq.gen-")
}
