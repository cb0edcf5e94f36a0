// Package display turns a message's content into text for a person, in a terminal
// or on a page. The text holds nothing that either would act on instead of showing.
package display

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line spells out the control characters in s, and any bytes that are not UTF-8.
func Line(s string) string { return escape(s, "") }

// Block is Line for text that keeps its line breaks and tabs.
func Block(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || !unicode.IsGraphic(r) && !strings.ContainsRune(keep, r) {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// Body shows the start of a body, indented if it is JSON and as a hex dump if it
// is not text. It also returns how many bytes it left out.
func Body(body []byte, limit int) (text string, omitted int) {
	if !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0 {
		shown := body[:min(len(body), limit/16)]
		return strings.TrimSuffix(hex.Dump(shown), "\n"), len(body) - len(shown)
	}
	if len(body) > limit {
		shown := strings.ToValidUTF8(string(body[:limit]), "")
		return Block(shown), len(body) - len(shown)
	}
	var indented bytes.Buffer
	if shallow(body) && json.Indent(&indented, body, "", "  ") == nil {
		body = indented.Bytes()
	}
	return Block(string(body)), 0
}

// shallow reports whether indenting would keep JSON to a few times its size.
func shallow(body []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(body) && depth <= 16; i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth <= 16
}

// Headers returns each header's name and value on one line, sorted by name.
func Headers(headers map[string]any, except ...string) [][2]string {
	rows := [][2]string{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if !slices.Contains(except, name) {
			rows = append(rows, [2]string{Line(name), value(headers[name])})
		}
	}
	return rows
}

func value(v any) string {
	var parts []string
	switch v := v.(type) {
	case nil:
		return "null"
	case []byte:
		return Line(string(v))
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case []any:
		for _, element := range v {
			parts = append(parts, value(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, row := range Headers(v) {
			parts = append(parts, row[0]+": "+row[1])
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return Line(fmt.Sprintf("%+v", v))
}
