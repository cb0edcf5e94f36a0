// Package display turns a message's content into text for a person, in a terminal
// or on a page. The text holds nothing that either would act on instead of showing.
package display

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// spellingMarks are invisible, and part of how Persian, Hebrew, Arabic and emoji are
// written: the two joiners and the three marks of direction.
const spellingMarks = "\u200c\u200d\u200e\u200f\u061c"

// Line spells out the control characters in s, and any bytes that are not UTF-8.
func Line(s string) string { return escape(s, "") }

// Block is Line for text that keeps its line breaks and tabs.
func Block(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

func escape(s, keep string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var out strings.Builder
	for previous := rune(0); len(s) > 0; {
		r, size := utf8.DecodeRuneInString(s)
		shows := unicode.IsGraphic(r) || strings.ContainsRune(keep, r) ||
			previous > unicode.MaxASCII && strings.ContainsRune(spellingMarks, r)
		if shows && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s, previous = s[size:], r
	}
	return out.String()
}

// Number returns n with commas, as in "1,200".
func Number(n int) string { return humanize.Comma(int64(n)) }

// Counted returns a number with its noun, as in "1,200 letters".
func Counted(n int, noun string) string { return Number(n) + " " + english.PluralWord(n, noun, "") }
