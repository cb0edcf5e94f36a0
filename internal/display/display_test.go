package display_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/internal/display"
)

func TestControlsAreSpelledOut(t *testing.T) {
	const in = "é\x1b[2J\u009b\u202e\xff\r\n\tz\r"
	if got, want := display.Line(in), `é\x1b[2J\u009b\u202e\xff\r\n\tz\r`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := display.Block(in), `é\x1b[2J\u009b\u202e\xff`+"\n\t"+`z\r`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBody(t *testing.T) {
	deep := strings.Repeat("[", 20) + strings.Repeat("]", 20)
	for _, c := range []struct {
		body, want string
		omitted    int
	}{
		{`{"n":9007199254740993}`, "{\n  \"n\": 9007199254740993\n}", 0},
		{deep, deep, 0},
		{"a" + strings.Repeat("é", 40), "a" + strings.Repeat("é", 31), 18},
		{"\x00\x01ABCD", "00000000  00 01 41 42                                       |..AB|", 2},
	} {
		if got, omitted := display.Body([]byte(c.body), 64); got != c.want || omitted != c.omitted {
			t.Errorf("%q: got %q without %d bytes", c.body, got, omitted)
		}
	}
}

func TestHeaders(t *testing.T) {
	got := display.Headers(map[string]any{"b": []any{nil, map[string]any{"at": time.Unix(0, 0)}}, "a\n": int32(1), "c": ""}, "c")
	if want := `[[a\n 1] [b [null, {at: 1970-01-01T00:00:00Z}]]]`; fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
