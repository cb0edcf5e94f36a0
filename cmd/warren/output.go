package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/warren/warren/internal/display"
)

// result writes a command's result: v under --json, and otherwise what human
// writes, which must pass text from outside through line, block or table.
func (a *app) result(v any, human func(w io.Writer)) error {
	var out strings.Builder
	if a.json {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(v); err != nil {
			return err
		}
		_, err := io.WriteString(a.stdout, inertJSON(out.String()))
		return err
	}
	human(&out)
	_, err := io.WriteString(a.stdout, out.String())
	return err
}

// note writes a line that is not part of the result.
func (a *app) note(format string, args ...any) { fmt.Fprintf(a.stderr, format+"\n", args...) }

// table writes rows in columns, under a header unless that is nil.
func table(w io.Writer, header []string, rows [][]any) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if header != nil {
		fmt.Fprintln(columns, strings.Join(header, "\t"))
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = line(fmt.Sprint(cell))
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // result reports a failed write
}

// line spells out whatever in s a terminal would act on instead of showing.
func line(s string) string { return display.Line(s) }

// block is line for text that keeps its line breaks and tabs.
func block(s string) string { return display.Block(s) }

// counted returns a number with its noun, as in "1,200 letters".
func counted(n int, noun string) string { return display.Counted(n, noun) }

func number(n int) string { return display.Number(n) }

// inertJSON escapes the control characters that JSON allows in a string, such as
// those that reverse text. The value stays the same.
func inertJSON(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
