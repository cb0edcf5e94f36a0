// Package body reads a message's body as its producer declared it: compressed,
// in a charset, as JSON. It guesses nothing, and never changes the message.
package body

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"strings"

	"github.com/warren/warren/broker"
)

// MaxDecompressed is how large a compressed body may be once it is plain, unless
// the program sets a limit of its own.
const MaxDecompressed = 64 << 20

var decompressors = map[string]func(compressed []byte) (io.Reader, error){
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openZlib,
	"zip":     openZip,
}

func openGzip(compressed []byte) (io.Reader, error) {
	return gzip.NewReader(bytes.NewReader(compressed))
}

func openZlib(compressed []byte) (io.Reader, error) {
	return zlib.NewReader(bytes.NewReader(compressed))
}

func openZip(compressed []byte) (io.Reader, error) {
	archive, err := zip.NewReader(bytes.NewReader(compressed), int64(len(compressed)))
	if err != nil {
		return nil, err
	} else if len(archive.File) != 1 {
		return nil, fmt.Errorf("it has %d entries, not one", len(archive.File))
	}
	return archive.File[0].Open()
}

// SplitEncoding splits a content encoding into the compression that it begins
// with, if any, and the rest. Spring puts the charset there: "gzip, UTF-8", or
// "gzip:UTF-8" before Spring AMQP 2.3.
func SplitEncoding(encoding string) (compression, rest string) {
	compression = encoding
	if i := strings.IndexAny(encoding, ",:"); i >= 0 {
		compression, rest = encoding[:i], encoding[i+1:]
	}
	compression = strings.ToLower(strings.TrimSpace(compression))
	if decompressors[compression] == nil {
		return "", strings.TrimSpace(encoding)
	}
	return compression, strings.TrimSpace(rest)
}

// Decompress returns the plain bytes of m's body. It fails on a compressed body
// that is corrupt, or over limit bytes when plain.
func Decompress(m *broker.Message, limit int) ([]byte, error) {
	compression, _ := SplitEncoding(m.ContentEncoding)
	if compression == "" {
		return m.Body, nil
	}
	r, err := decompressors[compression](m.Body)
	var plain []byte
	if err == nil {
		oneTooMany := max(int64(limit), int64(limit)+1) // the sum may overflow
		plain, err = io.ReadAll(io.LimitReader(r, oneTooMany))
	}
	if err != nil {
		return nil, fmt.Errorf("reading the %s body: %w", compression, err)
	} else if len(plain) > limit {
		return nil, fmt.Errorf("the %s body is over the limit of %d bytes when decompressed", compression, limit)
	}
	return plain, nil
}
