package spring

import (
	"context"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/wrap"
)

// DefaultMaxDecompressed is the limit that [Config.NewRouter] gives [Decompress].
const DefaultMaxDecompressed = body.MaxDecompressed

const headerAutoDecompress = "springAutoDecompress"

// Decompress gives the handler the plain body of a message whose
// ContentEncoding begins with gzip, deflate or zip. One that is corrupt, or
// over limit bytes when plain, is dead-lettered at once. Retries and dead
// letters stay compressed.
func Decompress(limit int) warren.Middleware {
	return func(next warren.Handler) warren.Handler {
		return wrap.Handler(next, func(ctx context.Context, m *warren.Message) error {
			if err := decompress(m, limit); err != nil {
				return warren.Permanent(err)
			}
			return next.Handle(ctx, m)
		})
	}
}

// decompress replaces m's body and encoding, and changes its headers.
func decompress(m *warren.Message, limit int) error {
	compression, rest := body.SplitEncoding(m.ContentEncoding)
	if compression == "" {
		return nil
	}
	plain, err := body.Decompress(m, limit)
	if err != nil {
		return err
	}
	m.Body, m.ContentEncoding = plain, rest
	delete(m.Headers, headerAutoDecompress)
	return nil
}
