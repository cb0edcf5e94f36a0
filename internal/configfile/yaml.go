package configfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

// The limits on a YAML file once its aliases are expanded.
const (
	MaxDepth    = 64
	maxNodes    = 500_000
	maxExpanded = 8 * MaxSize
)

// MaxEntries is the most keys and list items that a file may have as it is written.
const MaxEntries = 100_000

// Kind is the shape of a [Node].
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Scalar
	Mapping
	Sequence
)

// Node is a YAML value with its aliases and merge keys expanded.
type Node struct {
	Place    // of its key, if it has one
	Kind     Kind
	Key      string // in a mapping
	Text     string // of a scalar
	Plain    bool   // the scalar's text decides its type
	Children []*Node
}

// ParseYAML returns the documents of a file that are not empty.
func ParseYAML(name string, data []byte) ([]*Node, error) { return parseYAML(name, data, "@") }

// ParseMavenYAML is [ParseYAML] for a file that Maven fills in when it builds.
// Until then a value may start with @, which YAML forbids.
func ParseMavenYAML(name string, data []byte) ([]*Node, error) {
	return parseYAML(name, data, "\ufdd0") // Unicode keeps this for a program's own use
}

// parseYAML shows the YAML library atSign in place of each @.
func parseYAML(name string, data []byte, atSign string) ([]*Node, error) {
	text, err := Decode(name, data, unicode.UTF8)
	if err != nil {
		return nil, err
	} else if countEntries(text) > MaxEntries {
		return nil, &Error{Place: Place{Source: name}, Problem: fmt.Sprintf("the file is over the limit of %d keys and list items", MaxEntries)}
	}
	text = strings.ReplaceAll(text, "@", atSign)
	var documents []*Node
	b := builder{name: name, atSign: atSign}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var raw yaml.Node
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxError(name, text, err)
		}
		switch document, err := b.build(raw.Content[0], 0); {
		case err != nil:
			return nil, err
		case document.Kind == Mapping:
			documents = append(documents, document)
		case document.Kind != Null:
			return nil, &Error{Place: document.Place, Problem: "want keys and values, as in \"key: value\""}
		}
	}
}

// countEntries counts the characters that can bring in a key, an item or a
// document. The YAML library builds a whole document before any of it can be
// judged, at hundreds of bytes for each of them, so they are counted first.
func countEntries(text string) (n int) {
	for i, r := range text {
		switch r {
		case ':', ',', '[', '{', '?':
			n++
		case '-':
			if next, _ := utf8.DecodeRuneInString(text[i+1:]); strings.ContainsRune(" \t\r\n\u0085\u2028\u2029", next) {
				n++
			}
		}
	}
	return n
}

var (
	yamlProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	anchorName  = regexp.MustCompile(`unknown anchor .* referenced`) // an unquoted password, for all we know
)

// syntaxAdvice holds the usual cure for each of the library's complaints.
var syntaxAdvice = map[string]string{
	"cannot start any token":         "indent with spaces, not tabs, and quote a value that starts with @, % or `",
	"alphabetic or numeric":          `quote a value that starts with * or &, as in "*.created"`,
	"mapping values are not allowed": "check the indentation, and quote a value that has a colon and a space in it",
}

func syntaxError(name, text string, err error) error {
	parts := yamlProblem.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	problem := anchorName.ReplaceAllString(parts[2], "an alias has no anchor; quote a value that starts with *")
	for symptom, advice := range syntaxAdvice {
		if strings.Contains(problem, symptom) {
			line = max(line, 1) // the library leaves the first line unnamed
			problem += "; " + advice
		}
	}
	if before, _, found := strings.Cut(text, "\u00a0"); found {
		problem += fmt.Sprintf("; line %d has a no-break space, which is not a space to YAML", 1+strings.Count(before, "\n"))
	}
	return &Error{Place: Place{name, line}, Problem: "not valid YAML: " + problem}
}

type builder struct {
	name, atSign string
	nodes, bytes int
}

func (b *builder) fail(at *yaml.Node, format string, args ...any) error {
	return &Error{Place: Place{b.name, at.Line}, Problem: fmt.Sprintf(format, args...)}
}

func (b *builder) build(raw *yaml.Node, depth int) (*Node, error) {
	if raw.Kind == yaml.AliasNode {
		raw = raw.Alias
	}
	b.nodes, b.bytes = b.nodes+1, b.bytes+len(raw.Value)
	switch {
	case depth > MaxDepth:
		return nil, b.fail(raw, "nested more than %d deep, or an alias refers to itself", MaxDepth)
	case b.nodes > maxNodes || b.bytes > maxExpanded:
		return nil, b.fail(raw, "with its aliases expanded, the file is over the limit of %d keys and values or %d MiB", maxNodes, maxExpanded>>20)
	case !strings.HasPrefix(raw.ShortTag(), "!!"):
		return nil, b.fail(raw, "YAML tags are not read; quote a value that starts with !")
	}
	n := &Node{Place: Place{b.name, raw.Line}}
	switch {
	case raw.Kind == yaml.MappingNode:
		n.Kind = Mapping
		return n, b.mapping(n, raw.Content, depth+1)
	case raw.Kind == yaml.SequenceNode:
		n.Kind = Sequence
		for _, item := range raw.Content {
			child, err := b.build(item, depth+1)
			if err != nil {
				return nil, err
			}
			n.Children = append(n.Children, child)
		}
	case raw.ShortTag() != "!!null":
		n.Kind, n.Text = Scalar, strings.ReplaceAll(raw.Value, b.atSign, "@")
		n.Plain = raw.Style == 0 || raw.ShortTag() != "!!str"
	}
	return n, nil
}

func (b *builder) mapping(n *Node, pairs []*yaml.Node, depth int) error {
	lines := make(map[string]int, len(pairs)/2)
	var merged []*Node
	for pair := range slices.Chunk(pairs, 2) {
		key, err := b.build(pair[0], depth)
		if err != nil {
			return err
		}
		value, err := b.build(pair[1], depth)
		if err != nil {
			return err
		}
		switch first, repeated := lines[key.Text]; {
		case key.Kind > Scalar:
			return b.fail(pair[0], "a key must be text; quote it, as in \"[a.b]\"")
		case pair[0].ShortTag() == "!!merge" && value.Kind == Sequence:
			merged = append(merged, value.Children...)
		case pair[0].ShortTag() == "!!merge":
			merged = append(merged, value)
		case repeated:
			return b.fail(pair[0], "the key %.64q is also on line %d", key.Text, first)
		default:
			if key.Kind == Null {
				key.Text = pair[0].Value
			}
			lines[key.Text], value.Key, value.Line = pair[0].Line, key.Text, pair[0].Line
			n.Children = append(n.Children, value)
		}
	}
	var inherited []*Node
	for _, source := range merged {
		if source.Kind != Mapping {
			return &Error{Place: source.Place, Problem: "<< merges only keys and values"}
		}
		for _, child := range source.Children {
			if _, set := lines[child.Key]; !set {
				lines[child.Key], inherited = child.Line, append(inherited, child)
			}
		}
	}
	n.Children = append(inherited, n.Children...)
	return nil
}
