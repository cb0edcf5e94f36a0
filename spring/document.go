package spring

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
)

// node is one element of a dotted key. Boot lets it have both a value and children.
type node struct {
	configfile.Place        // where it was first written
	name             string // as first spelled
	value            *value
	children         map[string]*node // by identity
	order            []*node

	read  bool     // its value was used, or is known not to matter
	asked []string // the children that were looked for
}

// value is a property as one source gives it.
type value struct {
	configfile.Place
	text    string
	typed   any  // a bool, int64 or float64, if YAML gave it that type
	garbled bool // it was saved as UTF-8, and read as ISO-8859-1
	rank    int  // of its source; the higher wins
}

// identity is what the spellings of one element share.
func identity(name string) string {
	if strings.ContainsFunc(name, isPunctuation) { // it was in brackets
		return name
	}
	return settings.Relaxed(name)
}

func isPunctuation(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

func (n *node) child(name string, at configfile.Place) *node {
	id := identity(name)
	if n.children[id] == nil {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		n.children[id] = &node{Place: at, name: name}
		n.order = append(n.order, n.children[id])
	}
	return n.children[id]
}

// merge copies a document over n, key by key.
func (n *node) merge(document *node, rank int) {
	if document.value != nil {
		v := *document.value
		v.rank, n.value = rank, &v
	}
	for _, child := range document.order {
		n.child(child.name, child.Place).merge(child, rank)
	}
}

var element = regexp.MustCompile(`\[[^\]]*\]|[^.\[]+`)

// elements splits a key at its dots and brackets. As in Boot, punctuation other
// than - and _ survives only within brackets.
func elements(key string) []string {
	var path []string
	for _, name := range element.FindAllString(key, configfile.MaxDepth+1) {
		if name[0] == '[' {
			name = name[1 : len(name)-1]
		} else {
			name = strings.Join(strings.FieldsFunc(name, isPunctuation), "")
		}
		if name != "" {
			path = append(path, name)
		}
	}
	return path
}

// parser builds the documents of one file.
type parser struct {
	nodes int
	err   error
}

// descend returns the node for key beneath n, which is depth deep, and its depth.
func (p *parser) descend(n *node, depth int, key string, at configfile.Place) (*node, int) {
	path := elements(key)
	depth += len(path)
	for _, name := range path {
		if n.children[identity(name)] == nil {
			p.nodes++
		}
		n = n.child(name, at)
	}
	if p.err == nil && (depth > configfile.MaxDepth || p.nodes > configfile.MaxEntries) {
		p.err = &configfile.Error{Place: at, Problem: fmt.Sprintf("keys are over the limit of %d parts each or %d in all", configfile.MaxDepth, configfile.MaxEntries)}
	}
	return n, depth
}

func isProperties(path string) bool { return strings.HasSuffix(strings.ToLower(path), ".properties") }

func readDocuments(path string) ([]*node, error) {
	data, err := configfile.Read(path)
	if err != nil {
		return nil, err
	} else if isProperties(path) {
		return parseProperties(path, data)
	}
	return parseYAML(path, data)
}

func parseYAML(name string, data []byte) ([]*node, error) {
	trees, err := configfile.ParseMavenYAML(name, data)
	var p parser
	documents := make([]*node, len(trees))
	for i, tree := range trees {
		documents[i] = &node{}
		p.flatten(documents[i], 0, tree)
	}
	return documents, cmp.Or(err, p.err)
}

func (p *parser) flatten(n *node, depth int, from *configfile.Node) {
	if len(from.Children) == 0 {
		n.value = scalar(from)
	}
	for i, child := range from.Children {
		key := child.Key
		if from.Kind == configfile.Sequence {
			key = strconv.Itoa(i)
		}
		if to, depth := p.descend(n, depth, key, child.Place); p.err == nil {
			p.flatten(to, depth, child)
		}
	}
}

// scalar gives a typed value the text that Java would: "routing-key: on" binds "true".
func scalar(from *configfile.Node) *value {
	v := &value{Place: from.Place, text: from.Text}
	if !from.Plain {
		return v
	}
	switch typed := configfile.Typed(from.Text).(type) {
	case bool, int64:
		v.typed, v.text = typed, fmt.Sprint(typed)
	case float64:
		if v.typed, v.text = typed, strconv.FormatFloat(typed, 'f', -1, 64); !strings.Contains(v.text, ".") {
			v.text += ".0"
		}
	}
	return v
}

// parseProperties gives the library one entry at a time, because it knows
// neither line numbers nor Boot's document separator.
func parseProperties(name string, data []byte) ([]*node, error) {
	text, err := configfile.Decode(name, data, charmap.ISO8859_1) // as Boot does
	if err != nil {
		return nil, err
	}
	var p parser
	documents := []*node{{}}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	lines := strings.SplitN(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n", configfile.MaxEntries+2)
	if len(lines) > configfile.MaxEntries+1 { // the last line may end in a line break
		return nil, fmt.Errorf("%s: the file is over the limit of %d lines", name, configfile.MaxEntries)
	}
	for i := 0; i < len(lines) && p.err == nil; i++ {
		at, line := configfile.Place{Source: name, Line: i + 1}, strings.TrimLeft(lines[i], " \t\f")
		if separator := strings.TrimRight(lines[i], " \t\f"); separator == "#---" || separator == "!---" {
			documents = append(documents, &node{})
		}
		if line == "" || strings.ContainsRune("#!=:", rune(line[0])) { // a comment, or no key
			continue
		}
		var entry strings.Builder
		for ; (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1; i++ {
			entry.WriteString(line[:len(line)-1])
			if line = ""; i+1 < len(lines) {
				line = strings.TrimLeft(lines[i+1], " \t\f")
			}
		}
		parsed, err := loader.LoadBytes([]byte(entry.String() + line + "\n"))
		if err != nil {
			return nil, &configfile.Error{Place: at, Problem: `not a valid entry; \u takes four hex digits, and a backslash is written \\`}
		}
		for key, text := range parsed.Map() {
			n, _ := p.descend(documents[len(documents)-1], 0, key, at)
			n.value = &value{Place: at, text: text, garbled: garbled(text)}
		}
	}
	return documents, p.err
}

func garbled(text string) bool {
	saved, err := charmap.ISO8859_1.NewEncoder().String(text)
	return err == nil && saved != text && utf8.ValidString(saved)
}
