package body

import "github.com/warren/warren/broker"

// Legible returns as much of m's body as can be read: its text, or else its
// decompressed bytes, or else its bytes as they are. The error says why it is not text.
func Legible(m *broker.Message) ([]byte, error) {
	plain, err := Decompress(m, MaxDecompressed)
	if err != nil {
		return m.Body, err
	}
	unpacked := broker.Message{ContentType: m.ContentType, Body: plain}
	_, unpacked.ContentEncoding = SplitEncoding(m.ContentEncoding)
	text, err := Text(&unpacked, MaxDecompressed)
	if err != nil {
		return plain, err
	}
	return text, nil
}
