package spring

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/warren/warren"
)

// DefaultMaxDecompressed is the limit that [Config.NewRouter] gives [Decompress].
const DefaultMaxDecompressed = 64 << 20

const headerAutoDecompress = "springAutoDecompress"

// Decompress gives the handler the plain body of a message whose
// ContentEncoding begins with gzip, deflate or zip. One that is corrupt, or
// over limit bytes when plain, is dead-lettered at once. Retries and dead
// letters stay compressed.
func Decompress(limit int) warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
			if err := decompress(m, limit); err != nil {
				return warren.Permanent(err)
			}
			return next.Handle(ctx, m)
		})
	}
}

type opener func(body []byte) (io.Reader, error)

// compression splits an encoding such as "gzip, UTF-8", or "gzip:UTF-8" before
// Spring AMQP 2.3. If it names no compression, open is nil.
func compression(encoding string) (open opener, name, rest string) {
	name = encoding
	if i := strings.IndexAny(encoding, ",:"); i >= 0 {
		name, rest = encoding[:i], strings.TrimSpace(encoding[i+1:])
	}
	switch name = strings.TrimSpace(name); {
	case strings.EqualFold(name, "gzip"):
		open = func(body []byte) (io.Reader, error) { return gzip.NewReader(bytes.NewReader(body)) }
	case strings.EqualFold(name, "deflate"):
		open = func(body []byte) (io.Reader, error) { return zlib.NewReader(bytes.NewReader(body)) }
	case strings.EqualFold(name, "zip"):
		open = openZip
	}
	return open, name, rest
}

func openZip(body []byte) (io.Reader, error) {
	archive, err := zip.NewReader(bytes.NewReader(body), int64(len(body)))
	if err != nil {
		return nil, err
	} else if len(archive.File) != 1 {
		return nil, fmt.Errorf("it has %d entries, not one", len(archive.File))
	}
	return archive.File[0].Open()
}

// decompress replaces m's body and encoding, and changes its headers.
func decompress(m *warren.Message, limit int) error {
	open, name, rest := compression(m.ContentEncoding)
	if open == nil {
		return nil
	}
	r, err := open(m.Body)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(r, max(int64(limit), int64(limit)+1)))
	}
	if err != nil {
		return fmt.Errorf("reading the %s body: %w", name, err)
	} else if len(body) > limit {
		return fmt.Errorf("the %s body is over the limit of %d bytes when decompressed", name, limit)
	}
	m.Body, m.ContentEncoding = body, rest
	delete(m.Headers, headerAutoDecompress)
	return nil
}
