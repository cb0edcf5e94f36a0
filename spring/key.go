package spring

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
)

// key is one setting, which may be unset. Its readers record mistakes in the
// environment and return the zero value. As in Boot, an empty value is unset.
type key struct {
	env  *environment
	path []string
	node *node // nil if no file has it
}

func (k key) String() string { return strings.Join(k.path, ".") }

func (k key) name() string { return k.path[len(k.path)-1] }

// at returns a key beneath k that Warren knows.
func (k key) at(path ...string) key {
	for _, name := range path {
		if k.node != nil && !slices.Contains(k.node.asked, name) {
			k.node.asked = append(k.node.asked, name)
		}
		k = k.entry(name)
	}
	return k
}

// entry returns a key beneath k that the user named.
func (k key) entry(name string) key {
	child := key{env: k.env, path: append(slices.Clip(k.path), name)}
	if k.node != nil {
		child.node = k.node.children[identity(name)]
	}
	return child
}

// exists reports whether k or anything beneath it is set.
func (k key) exists() bool {
	v := k.strongest()
	return v != nil && v.text != "" || slices.ContainsFunc(k.entries(), key.exists)
}

// place returns where k is written. If it is not, it returns the nearest block above k that is.
func (k key) place() configfile.Place {
	if v := k.strongest(); v != nil {
		return v.Place
	} else if k.node != nil && k.node.Source != "" {
		return k.node.Place
	}
	at, n := configfile.Place{Source: k.env.path}, &k.env.root
	for _, name := range k.path {
		if n = n.children[identity(name)]; n == nil {
			break
		}
		at = n.Place
	}
	return at
}

// fail records the first mistake of k; any later one follows from it. If a
// placeholder in k has no value, that is the mistake.
func (k key) fail(format string, args ...any) {
	s, name := k.env, k.String()
	if s.failed[name] {
		return
	}
	s.failed[name] = true
	if placeholder := s.unresolved[name]; placeholder != "" {
		format, args = "%s has no value; set it, or give it a default after a colon", []any{placeholder}
	}
	s.errs.Addf(k.place(), name, format, args...)
}

func (k key) check(err error) {
	if k.isPrivate() {
		err = settings.WithoutValue(err)
	}
	if err != nil {
		k.fail("%v", err)
	}
}

func (k key) warn(format string, args ...any) {
	k.env.warn(k.place(), k.String(), fmt.Sprintf(format, args...))
}

// skip marks all beneath k as read. It is for settings that Boot would not use either.
func (k key) skip() {
	k.take()
	for _, entry := range k.entries() {
		entry.skip()
	}
}

// ignore warns that a setting, if present, is not honoured.
func (k key) ignore(why string) {
	if k.exists() {
		k.warn("is ignored: %s", why)
	}
	k.skip()
}

// take marks k as read and returns its value, or nil.
func (k key) take() *value {
	if k.node != nil {
		k.node.read = true
	}
	for _, name := range envNames(k.path) {
		if _, set := k.env.variables[name]; set {
			k.env.envRead[name] = true
		}
	}
	return k.strongest()
}

// word returns the value of an enumeration, whatever its spelling.
func (k key) word() string { return settings.Relaxed(strings.TrimSpace(k.text())) }

func parsed[T any](k key, parse func(string) (T, error)) *T {
	text := strings.TrimSpace(k.text())
	if text == "" {
		return nil
	}
	v, err := parse(text)
	if k.check(err); err != nil {
		return nil
	}
	return &v
}

func or[T any](v *T, unset T) T {
	if v == nil {
		return unset
	}
	return *v
}

func (k key) flag() *bool { return parsed(k, settings.Bool) }

func (k key) number(least, most int) *int {
	return parsed(k, func(text string) (int, error) {
		n, err := settings.Int(text)
		if err == nil && (n < least || n > most) {
			err = &settings.ValueError{Text: text, Problem: fmt.Sprintf("is not between %d and %d", least, most)}
		}
		return n, err
	})
}

func (k key) count() int { return or(k.number(1, math.MaxUint16), 0) }

func (k key) duration(bare time.Duration) *time.Duration {
	return parsed(k, func(text string) (time.Duration, error) {
		d, err := settings.Duration(text, bare)
		if err == nil && d < 0 {
			err = &settings.ValueError{Text: text, Problem: "is negative"}
		}
		return d, err
	})
}

// list reads a list, or a value with commas, whole from the strongest source that has it.
func (k key) list() []string {
	values := []*value{k.take()}
	for _, entry := range k.entries() {
		if isIndex(entry.name()) {
			values = append(values, entry.take())
		}
	}
	values = slices.DeleteFunc(values, func(v *value) bool { return v == nil })
	rank := 0
	for _, v := range values {
		rank = max(rank, v.rank)
	}
	return k.split(slices.DeleteFunc(values, func(v *value) bool { return v.rank < rank }))
}

func (k key) split(values []*value) []string {
	var items []string
	for _, v := range values {
		for item := range strings.SplitSeq(k.expand(v), ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// items returns the values of a list within one document.
func (n *node) items() []*value {
	if n == nil {
		return nil
	}
	values := []*value{n.value}
	for _, child := range n.order {
		if isIndex(child.name) {
			values = append(values, child.value)
		}
	}
	return slices.DeleteFunc(values, func(v *value) bool { return v == nil || v.text == "" })
}

func isIndex(name string) bool {
	_, err := strconv.Atoi(name)
	return err == nil
}

// table reads a map of any values. A dot in a key nests, as in Boot.
func (k key) table() map[string]any {
	table := map[string]any{}
	for _, entry := range k.entries() {
		v := entry.take()
		switch {
		case v == nil:
			table[entry.name()] = entry.table()
		case v.typed != nil:
			table[entry.name()] = v.typed
		default:
			typed, err := configfile.Argument(entry.name(), entry.expand(v))
			entry.check(err)
			table[entry.name()] = typed
		}
	}
	return table
}
