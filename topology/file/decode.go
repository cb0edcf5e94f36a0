package file

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/topology"
)

// decoder puts the nodes of a file where their keys say.
type decoder struct {
	placeholders configfile.Expander
	places       map[string]configfile.Place // by path
	errs         configfile.Errors
}

func (d *decoder) failAt(path, problem string) { d.errs.Addf(d.places[path], path, "%s", problem) }

func (d *decoder) check(n *configfile.Node, path string, err error) {
	if err != nil {
		d.errs.Addf(n.Place, path, "%v", err)
	}
}

func (d *decoder) decode(n *configfile.Node, path string, target any) {
	if path != "" {
		d.places[path] = n.Place
	}
	switch target := target.(type) {
	case keys:
		d.block(n, path, target)
	case entries:
		for _, entry := range d.mapping(n, path) {
			target(entry.Key, func(k keys) { d.decode(entry, path+"."+entry.Key, k) })
		}
	case *topology.Arguments:
		*target = d.table(n, path)
	case *map[string]string:
		*target = map[string]string{}
		for _, entry := range d.mapping(n, path) {
			(*target)[entry.Key] = d.text(entry, path+"."+entry.Key)
		}
	default:
		if text := d.text(n, path); text != "" {
			d.check(n, path, set(path, target, text))
		} else if n.Kind == configfile.Null && strings.HasSuffix(path, ".routing-key") {
			d.failAt(path, `has no value; write "" for the empty key, and put # in quotes`)
		}
	}
}

func set(path string, target any, text string) (err error) {
	var number any // which must not be 0
	switch target := target.(type) {
	case *string:
		*target = text
	case **bool:
		*target = new(bool)
		**target, err = settings.Bool(text)
	case *int:
		*target, err = settings.Int(text)
		number = *target
	case *time.Duration:
		*target, err = settings.Duration(text, 0)
		number = *target
	case *milliseconds:
		*(*time.Duration)(target), err = settings.Duration(text, time.Millisecond)
		number = time.Duration(*target)
	default:
		panic(fmt.Sprintf("no reader for %T", target))
	}
	if err != nil {
		return err
	}
	return settings.CheckZero(path[strings.LastIndexByte(path, '.')+1:], number)
}

func (d *decoder) block(n *configfile.Node, path string, known keys) {
	lines := map[string]int{}
	for _, child := range d.mapping(n, path) {
		key, valid := known.spelled(child.Key)
		childPath := strings.TrimPrefix(path+"."+key, ".")
		switch first, repeated := lines[key]; {
		case path == "" && strings.HasPrefix(key, "x-"): // a home for anchors
		case !valid:
			d.errs.Addf(child.Place, childPath, "unknown key; %s", known.advice(path, key))
		case repeated:
			d.errs.Addf(child.Place, childPath, "is also set on line %d", first)
		default:
			lines[key] = child.Line
			d.decode(child, childPath, known[key])
		}
	}
}

// spelled returns the valid key that is written as key, or else key itself.
func (k keys) spelled(key string) (string, bool) {
	if _, valid := k[key]; valid {
		return key, true
	}
	relaxed := settings.Relaxed(key)
	for valid := range k {
		if settings.Relaxed(valid) == relaxed {
			return valid, true
		}
	}
	return key, false
}

func (k keys) advice(path, key string) string {
	switch _, hasArguments := k["arguments"]; {
	case path == "" && (key == "spring" || key == "rabbitmq"):
		return "this is a Spring Boot file, which package spring reads"
	case key == "name" && hasArguments && k["type"] != nil:
		return "a name is never inherited"
	case hasArguments && strings.HasPrefix(key, "x-"):
		return `it belongs under "arguments"`
	}
	nearest, _ := settings.Nearest(key, slices.Collect(maps.Keys(k)))
	return fmt.Sprintf("the nearest valid key is %q", nearest)
}

func (d *decoder) mapping(n *configfile.Node, path string) []*configfile.Node {
	if n.Kind != configfile.Mapping && n.Kind != configfile.Null {
		d.errs.Addf(n.Place, path, "want keys and values beneath it, not a list or a single value")
		return nil
	}
	for _, child := range n.Children {
		d.check(child, path, configfile.CheckText(child.Key))
		if strings.Contains(child.Key, "${") {
			d.errs.Addf(child.Place, path+"."+child.Key, "placeholders work in values, not in keys")
		}
	}
	return n.Children
}

func (d *decoder) text(n *configfile.Node, path string) string {
	if n.Kind != configfile.Scalar && n.Kind != configfile.Null {
		d.errs.Addf(n.Place, path, "want a single value")
		return ""
	}
	d.check(n, path, configfile.CheckText(n.Text))
	text, _, err := d.placeholders.Expand(n.Text)
	d.check(n, path, err)
	return text
}

func (d *decoder) table(n *configfile.Node, path string) map[string]any {
	table := map[string]any{}
	for _, entry := range d.mapping(n, path) {
		entryPath := path + "." + entry.Key
		value, err := configfile.Argument(entry.Key, d.value(entry, entryPath))
		d.check(entry, entryPath, err)
		table[entry.Key] = value
	}
	return table
}

// leadingZero matches what YAML takes for an octal number. Here it stays text,
// which an argument that must be a number then reads as decimal.
var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

func (d *decoder) value(n *configfile.Node, path string) any {
	switch n.Kind {
	case configfile.Null:
		return nil
	case configfile.Mapping:
		return d.table(n, path)
	case configfile.Sequence:
		list := make([]any, len(n.Children))
		for i, item := range n.Children {
			list[i] = d.value(item, path)
		}
		return list
	}
	text := d.text(n, path)
	if !n.Plain || leadingZero.MatchString(text) {
		return text
	}
	return configfile.Typed(text)
}
