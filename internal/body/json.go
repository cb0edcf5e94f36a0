package body

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

// HeaderTypeID is where Spring's converters put the name of the body's class.
const HeaderTypeID = "__TypeId__"

// TypeID returns the class that m names in [HeaderTypeID], or "".
func TypeID(m *broker.Message) string {
	return field.Text(m.Headers[HeaderTypeID])
}

// ErrNull is the error of [JSON] for a body that is null.
var ErrNull = errors.New("the body is null")

// JSON decodes the [Text] of m. It refuses what encoding/json would pass off as
// a value: null, and text that it would mend with U+FFFD.
func JSON(m *broker.Message, into any) error {
	text, err := Text(m, MaxDecompressed)
	if err == nil {
		err = unmarshalStrictly(text, into)
	}
	if err != nil && m.ContentEncoding != "" {
		return fmt.Errorf("%w (its content encoding is %q)", err, m.ContentEncoding)
	}
	return err
}

func unmarshalStrictly(text []byte, into any) error {
	if string(bytes.Trim(text, " \t\r\n")) == "null" {
		return ErrNull
	}
	if err := json.Unmarshal(text, into); err != nil {
		return err
	}
	return checkSurrogates(text)
}

// checkSurrogates looks in valid JSON for an escape that is half a character,
// such as a producer leaves when it cuts a string in the middle of an emoji.
func checkSurrogates(text []byte) error {
	const size = len(`\uD83D`)
	for at := 0; ; {
		skip := bytes.IndexByte(text[at:], '\\')
		if skip < 0 {
			return nil
		}
		at += skip
		switch first := escapedRune(text[at:]); {
		case !utf16.IsSurrogate(first):
			at += len(`\n`)
		case utf16.DecodeRune(first, escapedRune(text[at+size:])) != unicode.ReplacementChar:
			at += 2 * size
		default:
			return fmt.Errorf("the body is not valid Unicode: %s at offset %d is half of a surrogate pair", text[at:at+size], at)
		}
	}
}

// escapedRune returns the value of the \u escape that valid JSON continues with, or 0.
func escapedRune(text []byte) rune {
	digits, ok := bytes.CutPrefix(text, []byte(`\u`))
	if !ok {
		return 0
	}
	n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(n)
}
