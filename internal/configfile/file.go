// Package configfile holds what Warren's two configuration readers share: text,
// YAML, placeholders, arguments, and errors that name their place.
package configfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 4 << 20

// Read returns a file's bytes, or enough of them for [Decode] to refuse it.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// Decode returns data as text. Without a byte order mark it is in the usual encoding.
func Decode(name string, data []byte, usual encoding.Encoding) (string, error) {
	if len(data) > MaxSize {
		return "", fmt.Errorf("%s: the file is over the limit of %d MiB", name, MaxSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(usual.NewDecoder()), data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return strings.ToValidUTF8(string(text), "\uFFFD"), nil
}
