// Package search puts a letter and the text that a person looks for into one
// form, so that finding is a plain comparison of bytes. The command and the
// console both search this way, and so find the same letters.
package search

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter/internal/cause"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/internal/field"
)

// namesOnEveryLetter are searched by value alone, or else "exception" would find everything.
var namesOnEveryLetter = []string{
	broker.HeaderOriginalExchange, broker.HeaderOriginalRoutingKey, broker.HeaderOriginalQueue,
	broker.HeaderFailedAttempts, broker.HeaderDeadLetterExchange, broker.HeaderDeadLetterQueue,
	broker.HeaderException, broker.HeaderRootCause, broker.HeaderStackTrace, broker.HeaderFailedAt,
}

var jsonEscapes = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4}|\\/)+`)

// Needle returns what a person typed, in the form to look for.
func Needle(typed string) []byte { return appendFolded(nil, []byte(typed)) }

// AppendCause appends a failure in each form that a person may have copied it from.
func AppendCause(to []byte, failure string, c cause.Cause) []byte {
	for _, form := range slices.Compact([]string{failure, display.Line(c.Line), display.Line(c.Pattern)}) {
		to = appendField(to, []byte(form))
	}
	return to
}

// AppendMessage appends the ids, headers and body of m.
func AppendMessage(to []byte, m *broker.Message) []byte {
	for _, property := range [...]string{m.ID, m.CorrelationID, m.Type, m.RoutingKey, m.ReplyTo, m.AppID, m.UserID} {
		to = appendField(to, []byte(property))
	}
	for name, value := range m.Headers {
		text := field.Text(value)
		if text == "" {
			text = display.Value(value)
		}
		if !slices.Contains(namesOnEveryLetter, name) {
			text = name + ":" + text
		}
		to = appendField(to, []byte(text))
	}
	text, _ := body.Legible(m)
	return appendField(to, text)
}

// appendField ends the text with a line break. No needle has one, so no match spans two fields.
func appendField(to, text []byte) []byte { return append(appendFolded(to, text), '\n') }

// appendFolded appends text without the differences that a person does not mean:
// letter case, JSON's escapes for letters, and the spacing that indenting changes.
func appendFolded(to, text []byte) []byte {
	if bytes.Contains(text, []byte(`\u`)) || bytes.Contains(text, []byte(`\/`)) {
		text = jsonEscapes.ReplaceAllFunc(text, unescape)
	}
	if slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf }) {
		text = norm.NFC.Bytes(cases.Fold().Bytes(text))
	}
	to = slices.Grow(to, len(text))
	spaced, inWord := false, false
	for _, c := range text {
		switch c {
		case ' ', '\t', '\r', '\n':
			spaced = inWord
			continue
		case ':', ',', '{', '}', '[', ']':
			inWord = false
		default:
			if inWord = true; spaced {
				to = append(to, ' ')
			}
			if 'A' <= c && c <= 'Z' {
				c += 'a' - 'A'
			}
		}
		to, spaced = append(to, c), false
	}
	return to
}

func unescape(escapes []byte) []byte {
	var text string
	_ = json.Unmarshal(slices.Concat([]byte(`"`), escapes, []byte(`"`)), &text) // the pattern admits only valid escapes
	return []byte(text)
}
