package console_test

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warren/warren/broker"
)

func TestContentStaysText(t *testing.T) {
	p := newPage(t, setup{})
	const markup = `<img src=x onerror="document.title='run'"></pre></textarea><script>document.title='run'</script>`
	p.fail(1, 1, markup+"\u202e\x1b[31m"+strings.Repeat("W", 3000), func(m *broker.Message) {
		m.ID, m.Type, m.Body = markup+strings.Repeat("i", 150), markup, []byte(markup+strings.Repeat("x", 100_000))
		m.Headers[markup], m.Headers[broker.HeaderOriginalQueue] = []any{markup}, markup
	})
	p.open()
	p.shows("#groups", markup+`\u202e\x1b[31m`)
	p.shows("#detail", markup)
	p.read("1 letter")
	p.picture("hostile")
	p.press("e")
	p.shows("#ask", markup)
	p.press(kb.Escape)
	p.click("#replay-one")
	p.click("#yes")
	p.shows("#notices", "<img src=x", "no longer exists")
	if got := p.eval(`document.querySelectorAll("img[src=x], body script").length + document.title`); !strings.HasPrefix(got, "0(") {
		t.Errorf("content became markup: %s", got)
	}
	p.do(chromedp.EmulateViewport(390, 844))
	p.picture("phone-hostile")
	p.click("#letters > *")
	p.shows("#detail", markup)
	p.picture("phone-hostile-letter")
}

func TestBodiesAreLegible(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte("{\"name\":\"Zo\xeb\"}"))
	must(t, w.Close())
	large := `{"lines":[` + strings.Repeat(`"`+strings.Repeat("word ", 200)+`",`, 1100) + `"the end"]}`
	p := newPage(t, setup{})
	p.fail(5, 1, timeout, func(m *broker.Message) {
		m.Body, m.ContentType, m.ContentEncoding = packed.Bytes(), "application/json; charset=iso-8859-1", "gzip"
	})
	p.fail(4, 1, timeout, func(m *broker.Message) { m.Body = []byte(large) })
	p.fail(3, 1, `no customer "שלום", "עולם"`, func(m *broker.Message) { m.Body = []byte(`{"שם":"דנה כהן 12","عنوان":"مرحبا!"}`) })
	p.fail(2, 1, "", func(m *broker.Message) { m.Headers, m.Body = nil, bytes.Repeat([]byte("\x89PNG\r\n\x1a\n\x00"), 8) })
	p.open()
	p.read("4 letters")
	p.shows("#detail", `"name": "Zoë"`, "unpacked from gzip", "Failed", "Published")

	p.press("j")
	p.shows("#body", "    \"the end\"\n  ]\n}")
	if got := p.download("#download"); got != large {
		t.Errorf("the download has %d bytes, want %d", len(got), len(large))
	}

	p.press("j")
	p.shows("#body", "דנה")
	p.until(`{ const [name, value] = [...document.querySelectorAll("#body bdi")].map((e) => e.getBoundingClientRect()); name.right < value.left }`)
	p.picture("right-to-left")

	p.press("j")
	p.shows("#body", "89 50 4e 47")
	p.shows("#groups", "no cause was recorded", "origin unknown")
	if facts := p.eval(`document.getElementById("facts").innerText`); strings.Contains(facts, "Failed") || !strings.Contains(facts, "Published") {
		t.Errorf("a letter with no time of failure reads %q", facts)
	}
	p.do(chromedp.EmulateViewport(390, 844))
	p.until(`{ const e = document.getElementById("body"); e.scrollWidth > e.clientWidth && e.clientHeight < 6 * 24 }`) // five lines, unwrapped
	p.picture("phone-hex")
}
