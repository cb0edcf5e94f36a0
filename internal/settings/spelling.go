package settings

import (
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/warren/warren/internal/text"
)

// Relaxed returns a key in the form that all its spellings share.
func Relaxed(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

// Nearest returns the valid key that is most like key, and how many edits away
// it is. A key that contains the other counts as two edits at most.
func Nearest(key string, valid []string) (nearest string, edits int) {
	return nearestBy(key, valid, func(key, candidate string) int {
		d := levenshtein.ComputeDistance(key, candidate)
		if len(key) > 3 && (strings.Contains(candidate, key) || strings.Contains(key, candidate)) {
			return min(d, 2)
		}
		return d
	})
}

func nearestBy(key string, valid []string, distance func(key, candidate string) int) (nearest string, edits int) {
	key = Relaxed(text.Cut(key, 128))
	for _, candidate := range slices.Sorted(slices.Values(valid)) {
		if d := distance(key, Relaxed(candidate)); nearest == "" || d < edits {
			nearest, edits = candidate, d
		}
	}
	return nearest, edits
}

// oneSlipFrom reports whether typed is word, or is word with one letter added,
// dropped or changed, or with its letters in another order.
func oneSlipFrom(typed, word string) bool {
	return levenshtein.ComputeDistance(typed, word) <= 1 ||
		slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(word))))
}
