package configfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/warren/warren/internal/text"
)

// Place is where a setting was written.
type Place struct {
	Source string // a file, or an environment variable
	Line   int    // 0 outside a file
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.Source
	}
	return fmt.Sprintf("%s:%d", p.Source, p.Line)
}

// Error is a mistake at a place.
type Error struct {
	Place
	Key     string
	Problem string
	Cause   error
}

func (e *Error) Error() string {
	if e.Key == "" {
		return Printable(fmt.Sprintf("%v: %s", e.Place, e.Problem))
	}
	return Printable(fmt.Sprintf("%v: %s: %s", e.Place, text.Cut(e.Key, 300), e.Problem))
}

func (e *Error) Unwrap() error { return e.Cause }

// Printable escapes what a terminal or log would not show as text.
func Printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

const maxErrors = 20

// Errors gathers the first mistakes of a file. The zero value is ready to use.
type Errors struct {
	list []*Error
	more bool
}

// Addf records a mistake.
func (es *Errors) Addf(at Place, key, format string, args ...any) {
	es.add(&Error{Place: at, Key: key, Problem: fmt.Sprintf(format, args...)})
}

// add records e once, however many objects inherit the mistake.
func (es *Errors) add(e *Error) {
	switch {
	case slices.ContainsFunc(es.list, func(o *Error) bool { return o.Place == e.Place && o.Key == e.Key && o.Problem == e.Problem }):
	case len(es.list) == maxErrors:
		es.more = true
	default:
		es.list = append(es.list, e)
	}
}

// Err joins the mistakes in the order of their lines.
func (es *Errors) Err() error {
	slices.SortStableFunc(es.list, func(a, b *Error) int { return a.Line - b.Line })
	var errs []error
	for _, e := range es.list {
		errs = append(errs, e)
	}
	if es.more {
		errs = append(errs, errors.New("and more"))
	}
	return errors.Join(errs...)
}
