package body

import (
	"bytes"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/warren/warren/broker"
)

type charset struct {
	name string
	encoding.Encoding
}

var utf8Charset = charset{"UTF-8", unicode.UTF8}

// byteOrderMarks has UTF-32LE before UTF-16LE, since the one mark begins with the other.
var byteOrderMarks = []struct {
	mark []byte
	charset
}{
	{[]byte{0xEF, 0xBB, 0xBF}, utf8Charset},
	{[]byte{0xFF, 0xFE, 0, 0}, charset{"UTF-32LE", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)}},
	{[]byte{0, 0, 0xFE, 0xFF}, charset{"UTF-32BE", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)}},
	{[]byte{0xFF, 0xFE}, charset{"UTF-16LE", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}},
	{[]byte{0xFE, 0xFF}, charset{"UTF-16BE", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}},
}

// Text returns m's body, decompressed within limit, as UTF-8 with no byte order
// mark. The charset is that of the mark, or else of the content type, or else of
// the content encoding, or else UTF-8. It fails on a body that is not valid in
// that charset. The result may share memory with m.Body.
func Text(m *broker.Message, limit int) ([]byte, error) {
	plain, err := Decompress(m, limit)
	if err != nil {
		return nil, err
	}
	for _, bom := range byteOrderMarks {
		if rest, marked := bytes.CutPrefix(plain, bom.mark); marked {
			return bom.decode(rest)
		}
	}
	declared, err := declaredCharset(m)
	if err != nil {
		return nil, err
	}
	return declared.decode(plain)
}

func declaredCharset(m *broker.Message) (charset, error) {
	if strings.Contains(m.ContentType, ";") {
		if _, params, _ := mime.ParseMediaType(m.ContentType); params["charset"] != "" {
			return charsetNamed(params["charset"])
		}
	}
	// Producers put all sorts in the content encoding, such as "binary" or
	// "identity". What is not the name of a charset declares none.
	if _, name := SplitEncoding(m.ContentEncoding); name != "" {
		if declared, err := charsetNamed(name); err == nil {
			return declared, nil
		}
	}
	return utf8Charset, nil
}

// charsetNamed knows the registered names, and the web's other spellings, such as "utf8".
func charsetNamed(name string) (charset, error) {
	for _, bom := range byteOrderMarks {
		if strings.EqualFold(name, bom.name) {
			return bom.charset, nil
		}
	}
	for _, find := range []func(string) (encoding.Encoding, error){ianaindex.IANA.Encoding, htmlindex.Get} {
		if found, _ := find(name); found != nil {
			return charset{name, found}, nil
		}
	}
	return charset{}, fmt.Errorf("the charset %q is not supported", name)
}

func (c charset) decode(encoded []byte) ([]byte, error) {
	if c.Encoding == unicode.UTF8 {
		if !utf8.Valid(encoded) {
			at := firstInvalid(encoded)
			return nil, fmt.Errorf("the body is not valid UTF-8: byte %#02x at offset %d", encoded[at], at)
		}
		return encoded, nil
	}
	text, err := c.NewDecoder().Bytes(encoded)
	if err != nil || !c.faithful(text, encoded) {
		return nil, fmt.Errorf("the body is not valid %s", c.name)
	}
	return text, nil
}

// faithful reports whether text says what encoded does. A decoder writes U+FFFD
// for bytes that it cannot read. The producer may have sent that character too,
// but then the text encodes to the same bytes again.
func (c charset) faithful(text, encoded []byte) bool {
	if !bytes.Contains(text, []byte(string(utf8.RuneError))) {
		return true
	}
	again, err := c.NewEncoder().Bytes(text)
	return err == nil && bytes.HasSuffix(again, encoded) // the encoder may add a byte order mark
}

// firstInvalid returns the offset of the first byte of b that is not UTF-8.
func firstInvalid(b []byte) (offset int) {
	for {
		r, size := utf8.DecodeRune(b[offset:])
		if r == utf8.RuneError && size <= 1 {
			return offset
		}
		offset += size
	}
}
