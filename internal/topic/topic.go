// Package topic matches routing keys against patterns as a topic exchange does.
package topic

import "strings"

// Match reports whether key matches pattern. Both are words separated by dots.
// In the pattern, "*" stands for one word and "#" for any number, none included.
// A word may be empty, but the empty string has no words.
//
// It does not allocate, and takes at worst the product of the two lengths.
func Match(pattern, key string) bool {
	p, k := split(pattern), split(key)
	// Only the latest "#" is ever given more words: whatever an earlier one
	// could take, this one can.
	var afterHash, taken words
	hash := false
	for k.more {
		want, restP := p.next()
		have, restK := k.next()
		switch {
		case p.more && want == "#":
			p, afterHash, taken, hash = restP, restP, k, true
		case p.more && (want == "*" || want == have):
			p, k = restP, restK
		case hash:
			_, taken = taken.next()
			p, k = afterHash, taken
		default:
			return false
		}
	}
	for p.more {
		var want string
		if want, p = p.next(); want != "#" {
			return false
		}
	}
	return true
}

// words is what remains of a pattern or key.
type words struct {
	text string
	more bool
}

func split(s string) words { return words{s, s != ""} }

func (w words) next() (word string, rest words) {
	word, rest.text, rest.more = strings.Cut(w.text, ".")
	return word, rest
}
