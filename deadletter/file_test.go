package deadletter_test

import (
	"bytes"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func TestExportAndImport(t *testing.T) {
	from, to, bystander := newFixture(t, topology.Queue{}), newFixture(t, topology.Queue{}), newFixture(t, topology.Queue{})
	from.add(&broker.Message{RoutingKey: from.work, ID: "0", TTL: time.Millisecond})
	rabbittest.AwaitDepth(t, from.Broker, from.Name, 1)
	m := from.letter(1, "timeout")
	m.Body, m.Type, m.Priority = []byte{0, 0xff, '\n'}, "order", 3
	m.Headers["types"] = []any{int8(1), int32(2), int64(3), float32(.5), []byte("b"), time.Unix(1e9, 0), map[string]any{"d": broker.Decimal{Scale: 1, Value: 2}}}
	m.Headers["CC"] = []any{bystander.work}
	from.add(m)

	var file bytes.Buffer
	if n, err := from.Export(t.Context(), deadletter.Filter{}, &file); n != 2 || err != nil {
		t.Fatalf("exported %d, %v", n, err)
	}
	if n, err := to.Import(t.Context(), bytes.NewReader(file.Bytes())); n != 2 || err != nil {
		t.Fatalf("imported %d, %v", n, err)
	}
	want, got := from.letters(deadletter.Filter{}), to.letters(deadletter.Filter{})
	for i, w := range want {
		g := got[i]
		delete(w.Headers, "CC")
		if g.Origin != w.Origin || g.Cause != w.Cause || !g.FailedAt.Equal(w.FailedAt) || !bytes.Equal(g.Body, w.Body) ||
			g.Type != w.Type || g.Priority != w.Priority || !reflect.DeepEqual(g.Headers, w.Headers) {
			t.Errorf("got  %+v\nwant %+v", g, w)
		}
	}
	to.replay(deadletter.Filter{}, 2)
	from.received([]int{0, 1})
	bystander.received([]int{1}) // from the first publish alone
}

const twoLines = `{"v":1,"id":"0","body":"é"}` + "\n" + `{"v":1,"id":"1"}` + "\n"

func TestImportsFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoLines)
	must(t, err)
	for _, file := range []string{
		"\ufeff" + twoLines, utf16, strings.TrimSpace(twoLines), strings.Replace(twoLines, `"id"`, `"timestamp":"2026-03-01 14:30:00+0100","id"`, 1),
		strings.ReplaceAll(twoLines, "\n", " \r\n\r\n"),
	} {
		x := inMemory(t)
		if n, err := x.Import(t.Context(), strings.NewReader(file)); n != 2 || err != nil || string(x.letters(deadletter.Filter{})[0].Body) != "é" {
			t.Errorf("%q: imported %d, %v", file, n, err)
		}
	}
}

func TestBadLineImportsNothing(t *testing.T) {
	for line, want := range map[string]string{
		`{"v":1,"id":"2`:                  "one whole JSON object",
		`{"v":1,"priority":"3"}`:          `"priority" must be a whole number`,
		`{"v":2}`:                         "format 2",
		`{"v":1,"body":"` + "\xe9" + `"}`: "UTF-8",
		`{"v":1,"id":"` + strings.Repeat("x", 300) + `"}`: "over the limit",
	} {
		x := inMemory(t)
		_, err := x.Import(t.Context(), strings.NewReader(twoLines+line))
		if err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", line, err, want)
		}
		x.holds(nil)
	}
}

func TestExportsHeadersThatPublishRefuses(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	x.addNested(readableDepth)
	x.fill(1)
	var file strings.Builder
	if n, err := x.Export(t.Context(), deadletter.Filter{}, &file); n != 2 || err != nil {
		t.Fatalf("exported %d, %v", n, err)
	}
	if whole := strings.Repeat("[", readableDepth) + `"core"`; !strings.Contains(file.String(), whole) {
		t.Errorf("got %s", &file)
	}
}

func TestImportSaysWhatToDoWithAnUnreadableLetter(t *testing.T) {
	from, to := newFixture(t, topology.Queue{}), inMemory(t)
	from.addNested(readableDepth + 1)
	from.fill(1)
	var file bytes.Buffer
	if n, err := from.Export(t.Context(), deadletter.Filter{}, &file); n != 2 || err != nil {
		t.Fatalf("exported %d, %v", n, err)
	}
	if _, err := to.Import(t.Context(), bytes.NewReader(file.Bytes())); err == nil || !strings.Contains(err.Error(), "delete "+broker.HeaderUnreadable) {
		t.Errorf("got %v", err)
	}
	to.holds(nil)
	mended := regexp.MustCompile(`,"`+broker.HeaderUnreadable+`":".*? deep"`).ReplaceAll(file.Bytes(), nil)
	_, err := to.Import(t.Context(), bytes.NewReader(mended))
	must(t, err)
	to.holds([]int{-1, 0})
}
