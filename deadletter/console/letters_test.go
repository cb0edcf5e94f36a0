package console_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/consoleclient"
	"github.com/warren/warren/internal/rabbittest"
)

// Whatever is asked, the snapshot lists what a filter selects from the queue itself,
// the newest first. The letters are large enough to go to its files.
func TestTheSnapshotAgreesWithTheQueue(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	inMemory(t, func(t *testing.T, x *fixture) {
		r, start := rand.New(rand.NewPCG(20, 0)), time.Now().Add(-time.Hour)
		x.fail(0, 600, "", func(id int, m *broker.Message) {
			m.Headers[broker.HeaderException] = fmt.Sprintf("order %d: status %d", id, 500+r.IntN(4))
			m.Timestamp = start.Add(time.Duration(r.IntN(3000)) * time.Second)
			m.Body = fmt.Appendf(nil, "First%d %s Last%d", r.IntN(9), strings.Repeat("-", r.IntN(30_000)), r.IntN(9))
		})
		x.look()
		if files, _ := os.ReadDir(temp); len(files) > 0 && runtime.GOOS != "windows" {
			t.Errorf("other processes can find %v", files)
		}
		groups := x.find().Groups
		for round := range 12 {
			f := deadletter.Filter{Search: []string{"", "FIRST3", "last5", "order 1"}[round%4], Group: []string{"", groups[r.IntN(4)].ID}[r.IntN(2)]}
			params := []string{"search", f.Search, "cause", f.Group}
			if round%3 == 0 {
				f.Since, f.Until = start.Add(10*time.Minute), start.Add(40*time.Minute)
				params = append(params, "since", f.Since.Format(time.RFC3339), "until", f.Until.Format(time.RFC3339))
			}
			var letters []*deadletter.Letter
			must(t, x.dlq.Browse(x.ctx, f, func(l *deadletter.Letter) error { letters = append(letters, l); return nil }))
			slices.SortStableFunc(letters, func(a, b *deadletter.Letter) int { return a.FailedAt.Compare(b.FailedAt) })
			var got, want []string
			for _, l := range slices.Backward(letters) {
				want = append(want, l.Ref())
			}
			result, charted := x.find(params...), 0
			for offset := 0; offset < result.Selected; offset += 50 {
				for _, row := range x.find(append(params, "offset", strconv.Itoa(offset))...).Letters {
					got = append(got, row.Ref)
				}
			}
			for _, n := range result.Timeline.Counts {
				charted += n
			}
			if !slices.Equal(got, want) || charted != len(want) || len(want) == 0 {
				t.Fatalf("%+v: the page lists %d letters and charts %d; the queue has %d", f, len(got), charted, len(want))
			}
			x.ends(x.confirm(x.propose("discard", fields{"letter": want[0]}), nil), "Discarded 1 letter.")
		}
	})
}

func TestWithNoRoomForTheSnapshotTheLookSaysSo(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("TMPDIR means nothing here")
	}
	t.Setenv("TMPDIR", t.TempDir()+"/missing")
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(0, 10, "timeout", func(_ int, m *broker.Message) { m.Body = make([]byte, 1<<20) })
		x.refused(x.Look(x.ctx), "set TMPDIR")
		if s := x.awaitQueue(func(consoleclient.Queue) bool { return true }).Snapshot; s.Letters+s.Unread != 10 || x.find().Selected != s.Letters {
			t.Errorf("got %+v", s)
		}
		x.depth(x.Queue, 10)
	})
}

func TestTheCommonestCausesShow(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(0, 1200, "", func(id int, m *broker.Message) { m.Headers[broker.HeaderException] = fmt.Sprint("code ", id) })
		x.fail(2000, 300, "a new incident")
		x.fail(0, 200, "", func(id int, m *broker.Message) { m.Headers[broker.HeaderException] = fmt.Sprint("errno ", id) })
		x.look()
		if g := x.find().Groups; g[0].Cause != "a new incident" || g[0].Count != 300 || len(g) != 100 {
			t.Errorf("got %d groups, beginning %+v", len(g), g[0])
		}
	})
}

func TestArrivalsGrowthAndExpiry(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.look()
		x.fail(0, 20, "timeout")
		if q := x.awaitQueue(func(q consoleclient.Queue) bool { return q.Messages == 20 }); q.Snapshot.Arrived != 20 || q.Growth != 20 {
			t.Errorf("got %+v and %+v", q, q.Snapshot)
		}
		time.Sleep(31 * time.Minute)
		if q := x.awaitQueue(func(consoleclient.Queue) bool { return true }); q.Snapshot != nil || q.Growth != 0 {
			t.Errorf("after half an hour: got %+v", q)
		}
	})
}

func TestExportIsThatOfTheCommand(t *testing.T) {
	inMemory(t, func(t *testing.T, x *fixture) {
		x.fail(0, 120, "timeout", func(id int, m *broker.Message) { m.Headers["n"], m.Body = int16(id), append(m.Body, 0xff) })
		x.look()
		shown := x.find("search", `"order":1`).Subject
		var got []byte
		must(t, x.Get(x.ctx, &got, "export", "search", `"order":1`, "snapshot", shown["snapshot"].(string), "covered", fmt.Sprint(shown["covered"])))
		var want bytes.Buffer
		if n, err := x.dlq.Export(x.ctx, deadletter.Filter{Search: `"order":1`}, &want); n != 31 || err != nil || string(got) != want.String() {
			t.Errorf("exported %d, %v\ngot  %.300s\nwant %.300s", n, err, got, &want)
		}
	})
}

func TestAnEditKeepsTheFormOfTheBody(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte("Zo\xeb\r\n"))
	must(t, w.Close())
	for _, c := range []struct {
		body, contentType, encoding string
		draft, bad, typed, want     string
	}{
		{`{"n":1}`, "application/json", "", "{\n  \"n\": 1\n}", "{\n\"n\": }", `{"n": 2}`, `{"n": 2}`},
		{packed.String(), "text/plain; charset=iso-8859-1", "gzip", "Zoë\r\n", "Ζωή", "Chloë\n", "Chlo\xeb\r\n"},
		{"Zo\xeb", "", "", "Zo\ufffd", "", "Zoë", "Zoë"},
		{"\xff\xfea\x00", "", "", "a", "", "b", "\xff\xfeb\x00"},
		{"\x00\x01", "", "", "00 01", "0g", "00\nFF", "\x00\xff"},
	} {
		inMemory(t, func(t *testing.T, x *fixture) {
			x.fail(0, 1, "timeout", func(_ int, m *broker.Message) {
				m.Body, m.ContentType, m.ContentEncoding, m.Headers["n"] = []byte(c.body), c.contentType, c.encoding, int32(1)
			})
			x.look()
			ref := x.find().Letters[0].Ref
			var draft struct{ Body, Headers string }
			if must(t, x.Get(x.ctx, &draft, "draft", "letter", ref)); draft.Body != c.draft {
				t.Errorf("the draft is %q, want %q", draft.Body, c.draft)
			}
			id := x.propose("replay", fields{"letter": ref})
			x.refused(x.Post(x.ctx, nil, "tasks/"+id+"/start", fields{"edit": fields{"headers": "{\n,"}}), "line 2")
			if c.bad != "" {
				x.refused(x.Post(x.ctx, nil, "tasks/"+id+"/start", fields{"edit": fields{"body": c.bad}}), "The body cannot be sent")
			}
			x.ends(x.confirm(id, fields{"edit": fields{"body": c.typed, "headers": strings.Replace(draft.Headers, "1", "2", 1)}}), "Replayed 1 letter.")
			m := rabbittest.Take(t, x.b, "work", 1)[0]
			if c.encoding != "" {
				r, err := gzip.NewReader(bytes.NewReader(m.Body))
				must(t, err)
				m.Body, _ = io.ReadAll(r)
			}
			if string(m.Body) != c.want || m.Headers["n"] != int32(2) || m.Headers[deadletter.HeaderEdited] != ref {
				t.Errorf("got %q with %v, want %q", m.Body, m.Headers, c.want)
			}
			x.depth(x.Queue, 0)
		})
	}
}
