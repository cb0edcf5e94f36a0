package display

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
)

// Form is how a body is shown.
type Form string

// The forms.
const (
	FormText Form = "text"
	FormJSON Form = "json"
	FormHex  Form = "hex"
)

// ShownBody is a body as a person reads it.
type ShownBody struct {
	Text    string `json:"text"`
	Form    Form   `json:"form"`
	Omitted int    `json:"omitted"`        // bytes that Text leaves out
	Note    string `json:"note,omitempty"` // that it was unpacked, or what is wrong with it
}

// Body shows up to limit bytes of m's body, decompressed and decoded as its producer
// declared. It indents JSON, and shows what is not text as a hex dump.
func Body(m *broker.Message, limit int) ShownBody {
	content, err := body.Legible(m)
	shown := ShownBody{Form: FormText}
	compression, _ := body.SplitEncoding(m.ContentEncoding)
	unpacked := compression != "" && !bytes.Equal(content, m.Body)
	binary := IsBinary(content)
	switch {
	case err != nil && (!binary || compression != "" && !unpacked):
		shown.Note = Line(err.Error())
	case unpacked:
		shown.Note = "unpacked from " + compression
	}

	end := min(len(content), limit)
	if binary {
		end = min(len(content), limit/16)
		shown.Text, shown.Form = strings.TrimSuffix(hex.Dump(content[:end]), "\n"), FormHex
	} else if indented, ok := Indent(content[:end]); ok && end == len(content) {
		shown.Text, shown.Form = Block(string(indented)), FormJSON
	} else {
		for end < len(content) && end > limit-utf8.UTFMax && !utf8.RuneStart(content[end]) {
			end--
		}
		shown.Text = Block(string(content[:end]))
	}
	shown.Omitted = len(content) - end
	return shown
}

// IsBinary reports whether content is not text. Text with a few bytes in the wrong
// charset is still text, as it is best understood that way.
func IsBinary(content []byte) bool {
	if utf8.Valid(content) {
		return bytes.IndexByte(content, 0) >= 0
	}
	isControl := func(c byte) bool { return c < ' ' && c != '\t' && c != '\r' && c != '\n' }
	return slices.ContainsFunc(content, isControl) || len(bytes.ToValidUTF8(content, nil)) < len(content)/2
}

// Indent indents text if it is JSON, unless it is so deep that it would become mostly spaces.
func Indent(text []byte) (indented []byte, ok bool) {
	var out bytes.Buffer
	if indentation(text) > 16*len(text)+4096 || json.Indent(&out, text, "", "  ") != nil {
		return nil, false
	}
	return out.Bytes(), true
}

// indentation returns about how many spaces indenting would add to JSON.
func indentation(text []byte) (spaces int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
			spaces += 4 * depth // on the line after it, and on the line that closes it
		case c == ']' || c == '}':
			depth--
		case c == ',':
			spaces += 2 * depth
		}
	}
	return spaces
}
