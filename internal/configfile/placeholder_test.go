package configfile

import (
	"fmt"
	"strings"
	"testing"
)

func expander(spring bool, values map[string]string) *Expander {
	return &Expander{Spring: spring, Lookup: func(name string) (string, bool, error) {
		value, found := values[name]
		return value, found, nil
	}}
}

func TestSpringPlaceholders(t *testing.T) {
	values := map[string]string{"a": "1", "b": "${a}${a}", "key.1": "deep", "empty": "", "x": "${y}", "y": "${x}", "e0": "", "big0": "0123456789"}
	for i := range 40 {
		values[fmt.Sprint("e", i+1)] = fmt.Sprintf("${e%d}${e%[1]d}", i)
		values[fmt.Sprint("big", i+1)] = fmt.Sprintf("${big%d}${big%[1]d}", i)
	}
	for text, want := range map[string]string{
		"${a}-${b}":              "1-11",
		"${key.${a}}":            "deep",
		"${no:${nor:${a}}}":      "1",
		"${no:amqp://h:1}":       "amqp://h:1",
		"${no:{a}}":              "{a}",
		"${no:}${empty:default}": "",
		"${a:${x}}":              "1",
		"${no} ${a}":             "${no} 1",
		"${a} ${a":               "1 ${a",
		`\${a} $a {a}`:           "${a} $a {a}",
		"${x}":                   "error: placeholders form a cycle: x -> y -> x",
		"${e40}":                 "error: the file's placeholders expand without bound",
		"${big40}":               "error: its placeholders expand to over 64 KiB",
		strings.Repeat("${", 99) + strings.Repeat("}", 99): "error: placeholders are nested more than 64 deep",
	} {
		got, _, err := expander(true, values).Expand(text)
		if err != nil {
			got = "error: " + err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("${a}-${b:${c:d}}", "${b}", "x", true)
	f.Add(`\${a}${${a}:{}}${`, "b", "${a}", false)
	f.Fuzz(func(t *testing.T, text, a, b string, spring bool) {
		values := map[string]string{"a": a, "b": b}
		got, _, err := expander(spring, values).Expand(text)
		if err == nil && got != text && (len(got) > maxValue || !strings.Contains(text, "${")) {
			t.Errorf("%q became %q", text, got)
		}
		if len(text)+len(a) > maxValue/2 {
			return
		}
		// Escaped text comes through unchanged, beside a placeholder that works.
		values["a"] = "1"
		escaped := "${a}" + strings.ReplaceAll(text, "${", `\${`)
		if got, _, err := expander(spring, values).Expand(escaped); err != nil || got != "1"+text {
			t.Errorf("%q became %q, error %v", escaped, got, err)
		}
	})
}
