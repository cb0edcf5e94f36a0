package display_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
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

func TestJoinersStayInsideTheirScript(t *testing.T) {
	if got, want := display.Line("می\u200cخواهم a\u200cb"), "می\u200cخواهم "+`a\u200cb`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBody(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte("Zo\xeb"))
	_ = w.Close()
	for _, c := range []struct {
		body, contentType, encoding string
		want                        display.ShownBody
	}{
		{body: `{"n":9007199254740993}`, want: display.ShownBody{Text: "{\n  \"n\": 9007199254740993\n}", Form: display.FormJSON}},
		{body: "a" + strings.Repeat("é", 40), want: display.ShownBody{Text: "a" + strings.Repeat("é", 31), Form: display.FormText, Omitted: 18}},
		{body: "\x00\x01ABCD", want: display.ShownBody{Text: "00000000  00 01 41 42                                       |..AB|", Form: display.FormHex, Omitted: 2}},
		{packed.String(), "text/plain; charset=iso-8859-1", "gzip", display.ShownBody{Text: "Zoë", Form: display.FormText, Note: "unpacked from gzip"}},
		{body: "Zo\xeb", want: display.ShownBody{Text: `Zo\xeb`, Form: display.FormText, Note: "the body is not valid UTF-8: byte 0xeb at offset 2"}},
		{"plain after all", "", "gzip", display.ShownBody{Text: "plain after all", Form: display.FormText, Note: "reading the gzip body: gzip: invalid header"}},
	} {
		if got := display.Body(&broker.Message{Body: []byte(c.body), ContentType: c.contentType, ContentEncoding: c.encoding}, 64); got != c.want {
			t.Errorf("%q: got %+v", c.body, got)
		}
	}
}

func TestIndentingStaysInProportion(t *testing.T) {
	for depth, want := range map[int]bool{20: true, 5000: false} {
		if _, got := display.Indent([]byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))); got != want {
			t.Errorf("%d deep: indented is %v", depth, got)
		}
	}
}

func TestHeaders(t *testing.T) {
	got := display.Headers(map[string]any{"b": []any{nil, map[string]any{"at": time.Unix(0, 0)}}, "a\n": int32(1), "c": ""}, "c")
	if want := `[[a\n 1] [b [null, {at: 1970-01-01T00:00:00Z}]]]`; fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
