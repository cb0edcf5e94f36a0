package spring

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/internal/text"
)

// Warning is a setting that Warren cannot honour, or an object that can lose
// messages. It never holds a password.
type Warning struct {
	Source  string // a file and line, or an environment variable
	Key     string
	Problem string
}

func (w Warning) String() string { return fmt.Sprintf("%s: %s: %s", w.Source, w.Key, w.Problem) }

func (s *environment) warn(at configfile.Place, key, problem string) {
	w := Warning{configfile.Printable(at.String()), configfile.Printable(text.Cut(key, 300)), configfile.Printable(problem)}
	if !s.warned[w] {
		s.warned[w], s.warnings = true, append(s.warnings, w)
	}
}

const unread = "Warren has no such setting, and ignores it"

// warnOfUnread names every setting under the roots that nothing has read.
func warnOfUnread(roots ...key) {
	for _, root := range roots {
		root.warnOfUnread("")
		s := root.env
		for _, name := range slices.Sorted(maps.Keys(s.variables)) {
			under := func(prefix string) bool { return strings.HasPrefix(name, prefix+"_") }
			if !s.envRead[name] && slices.ContainsFunc(envNames(root.path), under) {
				s.warn(configfile.Place{Source: "environment"}, name, unread)
			}
		}
	}
}

func (k key) warnOfUnread(advice string) {
	if k.node == nil {
		return
	}
	if v := k.node.value; v != nil && v.text != "" && !k.node.read {
		k.env.warn(v.Place, k.String(), unread+advice)
	}
	for _, child := range k.node.order {
		advice := advice
		if !child.read && len(k.node.asked) > 0 && !slices.ContainsFunc(k.node.asked, func(name string) bool { return identity(name) == identity(child.name) }) {
			if nearest, edits := settings.Nearest(child.name, k.node.asked); edits <= 2 {
				advice = fmt.Sprintf("; the nearest valid key is %q", nearest)
			}
		}
		k.entry(child.name).warnOfUnread(advice)
	}
}
