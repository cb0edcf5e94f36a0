package deadletter_test

import (
	"bytes"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// refuses checks that the file is not imported, in any part, for the reason given.
func (x *fixture) refuses(file, want string) {
	x.t.Helper()
	before := x.ids(deadletter.Filter{})
	n, err := x.Import(x.t.Context(), strings.NewReader(file))
	if n != 0 || err == nil || !strings.Contains(err.Error(), want) || !strings.HasSuffix(err.Error(), "nothing was imported") {
		x.t.Errorf("imported %d, %.300v; want %q", n, err, want)
	}
	x.holds(before)
}

func TestABodyThatIsTooLargeImportsNothing(t *testing.T) {
	x := newFixture(t, topology.Queue{})
	large := `"body":"` + strings.Repeat("x", 17<<20) + `"}`
	x.refuses(twoLines+`{"v":1,"id":"2",`+large, "line 3: a body of 17825792 bytes")

	// With an origin, it is for the broker to say.
	file := twoLines + `{"v":1,"id":"2","headers":{"x-original-queue":"work"},` + large
	if !strings.HasPrefix(x.Broker.Status().Version, "3.") {
		x.refuses(file, "line 3: a body of 17825792 bytes")
	} else if n, err := x.Import(t.Context(), strings.NewReader(file)); n != 3 || err != nil {
		t.Errorf("imported %d, %v; RabbitMQ 3 takes 128 MiB", n, err)
	}

	x = fixtureOn(t, rabbittest.Dial(t, rabbittest.URL(t), broker.Config{MaxBodySize: 10}), rabbittest.Name(t), topology.Queue{})
	x.refuses(twoLines+`{"v":1,"body":"eleven byte"}`, "line 3: a body of 11 bytes")
}

func TestMoreThanTheQueueHoldsImportsNothing(t *testing.T) {
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		x := newFixture(t, topology.Queue{Type: kind, MaxLength: 5})
		x.fill(2)
		x.refuses(twoLines+twoLines, "has room for 3 and not for 4")
		if n, err := x.Import(t.Context(), strings.NewReader(twoLines)); n != 2 || err != nil {
			t.Errorf("%s: imported %d, %v", kind, n, err)
		}
	}
}

func TestAnImportThatAPolicyRefusesIsTakenOutAgain(t *testing.T) {
	v := rabbittest.NewVHost(t)
	v.Policy("short", `\.dlq$`, map[string]any{"max-length": 20, "overflow": "reject-publish"})
	b := rabbittest.Dial(t, v.URL)
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		x := fixtureOn(t, b, string(kind), topology.Queue{Type: kind})
		x.fill(3)
		var file strings.Builder
		_, err := x.Export(t.Context(), deadletter.Filter{}, &file)
		must(t, err)
		x.refuses(strings.Repeat(file.String()+twoLines, 300), "full")
	}
}

func TestAHugeLineIsRefusedUnread(t *testing.T) {
	for want, line := range map[string]string{
		"is too large":    `{"v":1,"body":"` + strings.Repeat(`{\"n\":1},`, 4<<20) + `"}`,
		"beside its body": `{"v":1,"headers":{"list":[` + strings.Repeat("0,", 10<<20) + `0]}}`,
	} {
		x, file := inMemory(t), twoLines+line
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		x.refuses(file, want)
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; spent > uint64(len(line)) {
			t.Errorf("%s: refusing a line of %d bytes allocated %d", want, len(line), spent)
		}
	}
}

// Any file is either refused whole, or imported whole and then exported in a form
// that imports as the same letters.
func FuzzImport(f *testing.F) {
	f.Add(twoLines)
	f.Add("\ufeff" + `{"v":1,"body":{"base64":"AP8K"},"ttl":"1s","timestamp":"2026-03-01 14:30:00z"}` + "\r\n\r\n")
	f.Add(`{"v":1,"priority":3,"headers":{"a":[1,2.5,null,{"table":{"b":{"int8":-1}}}],"base64:/w==":{"decimal":{"scale":1,"value":2}}}}`)
	f.Add(`{"v":1,"body":"\u00e9\"\\","headers":{"x-original-queue":"work","x-death":[{"table":{"queue":"q","time":{"time":"@1.000000000"}}}]}}`)
	f.Add(twoLines + `{"v":1,"id":"2`)
	f.Fuzz(func(t *testing.T, file string) {
		first, second := inMemory(t), inMemory(t)
		n, err := first.Import(t.Context(), strings.NewReader(file))
		want := first.letters(deadletter.Filter{})
		if len(want) != n || err != nil && n > 0 {
			t.Fatalf("imported %d, %v; the queue has %d", n, err, len(want))
		}
		var exported bytes.Buffer
		_, err = first.Export(t.Context(), deadletter.Filter{}, &exported)
		must(t, err)
		_, err = second.Import(t.Context(), bytes.NewReader(exported.Bytes()))
		must(t, err)
		content := func(letters []*deadletter.Letter) (all []any) {
			for _, l := range letters {
				all = append(all, l.ID, l.Type, l.Cause, l.Origin, string(l.Body), fmt.Sprint(l.Headers))
			}
			return all
		}
		if got := second.letters(deadletter.Filter{}); !reflect.DeepEqual(content(got), content(want)) {
			t.Errorf("got  %q\nwant %q", content(got), content(want))
		}
	})
}
