package spring

import (
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
)

// envRank places the environment above every file.
const envRank = math.MaxInt32 / 2

// environment holds every source of properties, layered as in Spring, and the
// mistakes and warnings that came of reading them.
type environment struct {
	path, dir string
	root      node
	variables map[string]string // by upper-case name

	// A variable that is in quotes is a mistake, except in a password.
	placeholders, passwordPlaceholders configfile.Expander

	envRead    map[string]bool
	unresolved map[string]string // by key, its first placeholder that has no value
	failed     map[string]bool   // by key
	errs       configfile.Errors
	warnings   []Warning
	warned     map[Warning]bool
}

func newEnvironment(path string, files, overrides []*node) *environment {
	s := &environment{
		path: path, variables: map[string]string{}, envRead: map[string]bool{},
		unresolved: map[string]string{}, failed: map[string]bool{}, warned: map[Warning]bool{},
	}
	s.placeholders = configfile.Expander{Spring: true, Lookup: s.lookup}
	s.passwordPlaceholders = configfile.Expander{Spring: true, Lookup: func(name string) (string, bool, error) {
		text, found, _ := s.lookup(name)
		return text, found, nil
	}}
	for i, document := range files {
		s.root.merge(document, i)
	}
	for i, document := range overrides {
		s.root.merge(document, envRank+1+i)
	}
	for _, variable := range os.Environ() {
		name, text, _ := strings.Cut(variable, "=")
		if _, taken := s.variables[strings.ToUpper(name)]; !taken || name == strings.ToUpper(name) {
			s.variables[strings.ToUpper(name)] = text
		}
	}
	return s
}

func (s *environment) key(path ...string) key { return key{env: s, node: &s.root}.at(path...) }

// envNames returns the variables that can set path: with its dashes dropped,
// with them as underscores, and with the key itself for a name.
func envNames(path []string) []string {
	dotted := strings.ToUpper(strings.Join(path, "."))
	plain := strings.ReplaceAll(dotted, ".", "_")
	return []string{strings.ReplaceAll(plain, "-", ""), strings.ReplaceAll(plain, "-", "_"), dotted}
}

// strongest returns the value of k that wins, or nil.
func (k key) strongest() *value {
	var own *value
	if k.node != nil {
		own = k.node.value
	}
	if own != nil && own.rank > envRank {
		return own
	}
	for _, name := range envNames(k.path) {
		if text, set := k.env.variables[name]; set {
			return &value{Place: configfile.Place{Source: "$" + name}, text: text, rank: envRank}
		}
	}
	return own
}

// entries returns the children of k: those of the files, then those that only
// the environment has.
func (k key) entries() []key {
	var entries []key
	seen := map[string]bool{}
	if k.node != nil {
		for _, child := range k.node.order {
			entries, seen[identity(child.name)] = append(entries, k.entry(child.name)), true
		}
	}
	prefix, added := envNames(k.path)[0]+"_", map[string]bool{}
	for name := range k.env.variables {
		rest, under := strings.CutPrefix(name, prefix)
		if !under {
			continue
		}
		// An id may have underscores of its own.
		known := func(entry key) bool { return strings.HasPrefix(name+"_", envNames(entry.path)[0]+"_") }
		if first, _, _ := strings.Cut(strings.ToLower(rest), "_"); first != "" && !seen[first] && !slices.ContainsFunc(entries, known) {
			added[first] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(added)) {
		entries = append(entries, k.entry(name))
	}
	return entries
}

// lookup gives a placeholder its value. The error is for a variable that is in quotes.
func (s *environment) lookup(name string) (text string, found bool, err error) {
	k := s.key()
	for _, name := range elements(name) {
		k = k.entry(name)
	}
	if v := k.strongest(); v != nil && len(k.path) > 0 {
		if v.rank == envRank {
			err = settings.CheckVariable(v.text)
		}
		return v.text, true, err
	}
	text, found = random(name)
	return text, found, nil
}

var randomNumber = regexp.MustCompile(`^random\.(int|long)(?:[(\[](?:(\d{1,18}), ?)?(\d{1,18})[)\]])?$`)

// random is Boot's source of ${random.uuid} and its kin.
func random(name string) (string, bool) {
	switch parts := randomNumber.FindStringSubmatch(name); {
	case name == "random.uuid":
		return uuid.NewString(), true
	case name == "random.value":
		return strings.ReplaceAll(uuid.NewString(), "-", ""), true
	case parts == nil:
		return "", false
	case name == "random.int":
		return strconv.Itoa(int(rand.Int32())), true
	case name == "random.long":
		return strconv.FormatInt(rand.Int64(), 10), true
	default:
		low, _ := strconv.ParseInt(parts[2], 10, 64)
		high, _ := strconv.ParseInt(parts[3], 10, 64)
		return strconv.FormatInt(low+rand.Int64N(max(high-low, 1)), 10), high > low
	}
}
