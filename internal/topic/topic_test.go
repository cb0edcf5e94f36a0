package topic_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/warren/warren/internal/topic"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		want         bool
	}{
		{"", "", true},
		{"#", "", true},
		{"*", "", false},
		{"*.*", ".", true},
		{"order.*", "order.new", true},
		{"order.*", "order", false},
		{"order.*", "order.", true},
		{"order.*", "order.new.eu", false},
		{"order.#", "order", true},
		{"#.eu.#", "order.new.eu", true},
		{"order*", "orders", false},
		{"order.new", "order.*", false},
		{"Order", "order", false},
		// A matcher that backtracks over every "#" never finishes this one.
		{strings.Repeat("#.a.", 60) + "b", strings.Repeat("a.", 126) + "a", false},
	} {
		if got := topic.Match(c.pattern, c.key); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.pattern, c.key, got)
		}
	}
}

func TestMatchAgreesWithTheDefinition(t *testing.T) {
	var match func(pattern, key []string) bool
	match = func(pattern, key []string) bool {
		switch {
		case len(pattern) == 0:
			return len(key) == 0
		case pattern[0] == "#":
			return match(pattern[1:], key) || len(key) > 0 && match(pattern, key[1:])
		}
		return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && match(pattern[1:], key[1:])
	}
	r := rand.New(rand.NewPCG(1, 2))
	draw := func(from ...string) (string, []string) {
		words := make([]string, r.IntN(7))
		for i := range words {
			words[i] = from[r.IntN(len(from))]
		}
		if text := strings.Join(words, "."); text != "" {
			return text, words
		}
		return "", nil
	}
	for range 50_000 {
		pattern, patternWords := draw("a", "b", "", "*", "#", "#")
		key, keyWords := draw("a", "a", "b", "", "#")
		if got := topic.Match(pattern, key); got != match(patternWords, keyWords) {
			t.Fatalf("Match(%q, %q) = %v", pattern, key, got)
		}
	}
}
