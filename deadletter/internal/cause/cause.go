// Package cause decides which failures are the same failure. It masks what differs
// from one message to the next, such as numbers, ids and e-mail addresses, and
// keeps what tells failures apart, such as status and error codes.
package cause

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/warren/warren/internal/text"
)

const (
	mask      = "#"
	maxLength = 400
)

var (
	emails = regexp.MustCompile(`[\pL\pN_][\pL\pN_.+%'-]*@[\pL\pN-]+(?:\.[\pL\pN-]+)+`)
	uuids  = regexp.MustCompile(`[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
)

// Cause is the text of a failure, in the two forms that a summary shows.
type Cause struct {
	Line    string // on one line, with e-mail addresses masked
	Pattern string // with numbers and ids masked too
}

// Of reads the text of a failure.
func Of(failure string) Cause {
	line := strings.Join(strings.Fields(text.Cut(failure, 4*maxLength)), " ")
	if strings.Contains(line, "@") {
		line = emails.ReplaceAllLiteralString(line, mask)
	}
	pattern := line
	if strings.Count(line, "-") >= 4 {
		pattern = uuids.ReplaceAllLiteralString(line, mask)
	}
	return Cause{text.Cut(line, maxLength), text.Cut(maskWords(pattern), maxLength)}
}

// Group returns the id that is shared by failures with this pattern in this queue.
func (c Cause) Group(queue string) string {
	sum := sha256.Sum256([]byte(queue + "\n" + c.Pattern))
	return hex.EncodeToString(sum[:5])
}

// maskWords masks each word that has a digit in it, unless it is a code or a technical term.
func maskWords(s string) string {
	var out strings.Builder
	for start := 0; start < len(s); {
		end := wordEnd(s, start)
		word := s[start:end]
		if strings.ContainsAny(word, "0123456789") && !isCode(s[:start], word, s[end:]) && !terms.MatchString(word) {
			word = mask
		}
		out.WriteString(word)
		start = end
	}
	return out.String()
}

// wordEnd returns the end of the word at start, or of the one byte there if it
// begins no word. A number goes on past dots and colons, as in 10.0.0.1:5432.
func wordEnd(s string, start int) int {
	end := start + 1
	for isWordByte(s[start]) && end < len(s) {
		joinsDigits := (s[end] == '.' || s[end] == ':') && isDigit(s[start]) && isDigit(s[end-1]) && end+1 < len(s) && isDigit(s[end+1])
		if !isWordByte(s[end]) && !joinsDigits {
			break
		}
		end++
	}
	return end
}

func isWordByte(c byte) bool { return isDigit(c) || isLower(c) || isUpper(c) || c == '_' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isLower(c byte) bool    { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool    { return 'A' <= c && c <= 'Z' }
