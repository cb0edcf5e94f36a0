package deadletter_test

import (
	"bytes"
	"compress/gzip"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/display"
)

func TestSearch(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte("a Packed secret"))
	must(t, w.Close())
	x := inMemory(t)
	for id, edit := range []func(*broker.Message){
		func(m *broker.Message) { m.Body = []byte(`{"order":4711,"name":"Zo\u00eb","url":"a\/b"}`) },
		func(m *broker.Message) { m.Headers["tenant"], m.Headers["list"] = "Acme", []any{int32(987654)} },
		func(m *broker.Message) { m.CorrelationID = "Checkout-77" },
		func(m *broker.Message) { m.Body, m.ContentEncoding = packed.Bytes(), "gzip" },
		func(m *broker.Message) {
			m.Body, m.ContentType = []byte("ZO\xcb Stra\xdfe"), "text/plain; charset=latin1"
		},
		func(m *broker.Message) { m.Body = []byte("\x00\xff\x01Inside\x02") },
		func(m *broker.Message) { m.Headers[broker.HeaderException] = "card\n\tDECLINED" },
	} {
		m := x.letter(id, "timeout")
		edit(m)
		x.add(m)
	}
	for text, want := range map[string][]int{
		"4711": {0}, `"ORDER": 4711`: {0}, "a/b": {0}, "zoë": {0, 4}, "zoe\u0308": {0, 4}, "STRASSE": {4},
		"acme": {1}, "tenant: acme": {1}, "987654": {1}, " checkout-77 ": {2}, "packed SECRET": {3}, "inside": {5},
		"card declined": {6}, "exception": nil, "47 11": nil, ".*": nil,
	} {
		if got := x.ids(deadletter.Filter{Search: text}); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
	if n, err := x.Discard(t.Context(), deadletter.Filter{Search: " \n"}); n != 0 || err == nil {
		t.Errorf("a blank search discarded %d, %v", n, err)
	}
}

func TestACauseAsTheSummaryPrintsItMatches(t *testing.T) {
	x := inMemory(t)
	long := strings.Repeat("very long ", 100)
	for id, cause := range []string{"order 7 for a@example.com:\n\x1bfailed", "order 8 for b@example.com: \x1bfailed", long, long} {
		x.add(x.letter(id, cause))
	}
	s, err := x.Summarize(t.Context(), deadletter.Filter{})
	must(t, err)
	for _, g := range s.Groups {
		printed := display.Line(g.Cause)
		for _, f := range []deadletter.Filter{{Cause: printed}, {Search: printed}} {
			if got := x.ids(f); len(got) != 2 {
				t.Errorf("%.60q selects %v", printed, got)
			}
		}
	}
}
