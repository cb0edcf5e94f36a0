package configfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/settings"
)

// The limits on placeholders: the size of one value, and the work for all of a file's.
const (
	maxValue = 64 << 10
	maxWork  = 8 * MaxSize
	stepWork = 128
)

// Expander replaces ${name} and ${name:default} in the values of one file.
// Names and defaults may hold placeholders, and \${ stands for a literal ${.
type Expander struct {
	// Lookup returns an error for a value that must not be used.
	Lookup func(name string) (value string, found bool, err error)

	// Spring expands the values that Lookup gives as well, and leaves a
	// placeholder that has no value as it stands. Otherwise that is an error.
	Spring bool

	work       int
	open       []string // the names being expanded
	unresolved []string
}

// Expand returns text with its placeholders replaced, and the names of those it left.
func (e *Expander) Expand(text string) (out string, unresolved []string, err error) {
	if !strings.Contains(text, "${") {
		return text, nil, nil
	}
	e.open, e.unresolved = nil, nil
	out, err = e.expand(text, 0)
	return out, e.unresolved, err
}

func (e *Expander) expand(text string, depth int) (string, error) {
	if e.work += stepWork + len(text); e.work > maxWork {
		return "", errors.New("the file's placeholders expand without bound")
	} else if depth > MaxDepth {
		return "", fmt.Errorf("placeholders are nested more than %d deep", MaxDepth)
	}
	var out strings.Builder
	for text != "" {
		before, after, found := strings.Cut(text, "${")
		if literal, escaped := strings.CutSuffix(before, `\`); found && escaped {
			out.WriteString(literal + "${")
			text = after
			continue
		}
		switch inside, rest, closed := cutOutside(after, '}'); {
		case closed:
			value, err := e.replace(inside, depth+1)
			if err != nil {
				return "", err
			}
			out.WriteString(before)
			out.WriteString(value)
			text = rest
		case found && !e.Spring:
			return "", errors.New(`a ${ has no closing }; write \${ for the characters themselves`)
		default:
			out.WriteString(text)
			text = ""
		}
		if out.Len() > maxValue {
			return "", fmt.Errorf("its placeholders expand to over %d KiB", maxValue>>10)
		}
	}
	return out.String(), nil
}

// replace returns the value of the placeholder ${inside}.
func (e *Expander) replace(inside string, depth int) (string, error) {
	name, fallback, hasDefault := cutOutside(inside, ':')
	name, err := e.expand(name, depth)
	if err != nil {
		return "", err
	}
	if _, err := settings.Int(fallback); !e.Spring && strings.HasPrefix(fallback, "-") && err != nil {
		return "", fmt.Errorf("a default is written ${%.64s:default}, without the shell's dash", name)
	}
	switch value, found, err := e.Lookup(name); {
	case err != nil:
		return "", fmt.Errorf("the value of ${%.64s} %w", name, settings.WithoutValue(err))
	case found && !e.Spring:
		e.work += len(value)
		return value, nil
	case found && slices.Contains(e.open, name):
		return "", fmt.Errorf("placeholders form a cycle: %.300s", strings.Join(append(e.open, name), " -> "))
	case found:
		e.open = append(e.open, name)
		defer func() { e.open = e.open[:len(e.open)-1] }()
		return e.expand(value, depth)
	case hasDefault:
		return e.expand(fallback, depth)
	case !e.Spring:
		return "", fmt.Errorf("the variable %.64s is not set; set it, or write ${%.64s:default}", name, name)
	}
	e.unresolved = append(e.unresolved, name)
	return "${" + inside + "}", nil
}

// cutOutside is strings.Cut at the first sep that is not within braces.
func cutOutside(text string, sep byte) (before, after string, found bool) {
	depth := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == sep && depth == 0:
			return text[:i], text[i+1:], true
		case c == '{':
			depth++
		case c == '}':
			depth--
		}
	}
	return text, "", false
}
