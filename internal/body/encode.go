package body

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/warren/warren/broker"
)

// Encode is the reverse of [Text]. It returns text as a body in the form that m's
// body has: with the same byte order mark, charset and compression.
func Encode(m *broker.Message, text []byte) ([]byte, error) {
	plain, err := Decompress(m, MaxDecompressed)
	if err != nil {
		return nil, err
	}
	to, err := declaredCharset(m)
	var mark []byte
	for _, bom := range byteOrderMarks {
		if bytes.HasPrefix(plain, bom.mark) {
			to, mark, err = bom.charset, bom.mark, nil
			break
		}
	}
	if err != nil {
		return nil, err
	}
	encoded, err := to.NewEncoder().Bytes(text)
	if err != nil {
		return nil, fmt.Errorf("the text has a character that %s cannot hold", to.name)
	}
	compression, _ := SplitEncoding(m.ContentEncoding)
	return compress(compression, slices.Concat(mark, encoded))
}

func compress(compression string, plain []byte) ([]byte, error) {
	var out bytes.Buffer
	write := func(w io.Writer, c io.Closer) ([]byte, error) {
		_, err := w.Write(plain)
		err = errors.Join(err, c.Close())
		return out.Bytes(), err
	}
	switch compression {
	case "":
		return plain, nil
	case "deflate":
		w := zlib.NewWriter(&out)
		return write(w, w)
	case "zip":
		archive := zip.NewWriter(&out)
		entry, err := archive.Create("amqp") // Spring reads an entry of no other name
		if err != nil {
			return nil, err
		}
		return write(entry, archive)
	}
	w := gzip.NewWriter(&out)
	return write(w, w)
}
