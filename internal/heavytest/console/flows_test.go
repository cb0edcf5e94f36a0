package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

const timeout = "charging order %d: payment gateway: status 503"

func TestWithAMouse(t *testing.T) {
	p := newPage(t, topology.Queue{})
	for _, queue := range []string{"email", "shipping"} {
		_, err := p.b.Consume(t.Context(), queue, 1, func(*broker.Delivery) {})
		must(t, err)
	}
	p.fail(4800, 214, timeout)
	p.fail(5100, 37, "charging order %d: card declined")
	p.fail(5300, 9, "loading customer for order %d: context deadline exceeded")
	p.fail(5400, 2, "panic: runtime error: invalid memory address or nil pointer dereference")
	p.open()
	p.shows("#groups", "214", "charging order #: payment gateway: status 503", "card declined")
	p.shows("#dead-queues", "billing.dlq\n262", "email.dlq\n0")
	p.shows("#work-queues", "no consumer", "1 consumer")

	p.click("#groups > :nth-child(2)")
	p.shows("#range", "1–50 of 214")
	p.click("#letters > :nth-child(2)")
	p.shows("#letter", "order-4801", `"order": 4801`, "4bf92f3577b34da6a3ce929d000012c1", "Caused by", "x-original-queue")
	p.picture("ordinary")
	p.darken()
	p.picture("dark")
	p.click("#replay-one")
	p.shows("#ask", "Replay 1 letter?", "order-4801")
	p.click("#yes")
	p.shows("#notice", "Replayed 1 letter.")
	p.shows("#letter-id", "order-4802")
	if m := rabbittest.Take(t, p.b, "billing", 1)[0]; m.ID != "order-4801" {
		t.Errorf("replayed %s", m.ID)
	}

	p.click("#later")
	p.shows("#range", "51–100 of 213")
	p.click("#replay-group")
	p.shows("#ask", "Replay 213 letters?")
	p.picture("confirm")
	p.click("#yes")
	p.shows("#range", "48 letters")
	p.depth("billing", 213)

	p.click("#groups > :nth-child(2)")
	p.shows("#discard-group", "these 37")
	p.fail(5200, 1, "charging order %d: card declined") // nobody has seen this one
	p.click("#discard-group")
	p.click("#yes")
	p.shows("#notice", "Discarded 37 letters.")
	p.shows("#letter-id", "order-5200")

	p.shows("#dead-queues", "billing.dlq\n12")
	p.click("#dead-queues > :nth-child(2)")
	p.shows("#empty", "No dead letters")
	p.picture("empty")
	p.depth("billing.dlq", 12)
}

func TestWithAKeyboard(t *testing.T) {
	p := newPage(t, topology.Queue{})
	p.fail(1, 3, timeout)
	p.fail(4, 2, "card declined", func(m *broker.Message) { m.Headers[broker.HeaderOriginalQueue] = "removed" })
	p.open()
	p.shows("#letter-id", "order-1")
	p.press("jjk")
	p.shows("#letter-id", "order-2")
	p.press("d")
	p.shows("#ask", "Discard 1 letter?")
	p.press(kb.Enter) // which cancels
	p.press("d")
	p.shows("#ask", "Discard 1 letter?")
	p.press(kb.Tab + kb.Enter)
	p.shows("#range", "4 letters")

	p.search("no such thing")
	p.shows("#empty", "Nothing matches")
	p.press("/" + kb.Escape + "q" + kb.Enter)
	p.shows("#range", "4 letters")
	p.press("c" + kb.ArrowDown + kb.ArrowDown + kb.Enter)
	p.shows("#letter-id", "order-4")
	p.search("GATEWAY")
	p.shows("#looked", "2 matching letters")
	p.press("q" + kb.Enter)
	p.shows("#range", "4 letters")
	p.press("R")
	p.shows("#ask", "Replay 4 letters?")
	p.press(kb.Enter)
	p.shows("#notice", "Replayed 2 letters.", `2 stayed: queue "removed" no longer exists`)
	p.shows("#range", "2 letters")
	p.press("?")
	p.shows("#keys", "Next and previous letter")
	p.picture("keys")
	if got := rabbittest.Take(t, p.b, "billing", 2); got[0].ID != "order-1" || got[1].ID != "order-3" {
		t.Errorf("replayed %s and %s", got[0].ID, got[1].ID)
	}
}

func TestContentStaysText(t *testing.T) {
	p := newPage(t, topology.Queue{})
	const markup = `<img src=x onerror="document.title='run'"></pre><script>document.title='run'</script>`
	p.fail(1, 1, markup+"\u202e\x1b[31m"+strings.Repeat("W", 3000), func(m *broker.Message) {
		m.ID, m.Type, m.Body = markup+strings.Repeat("i", 150), markup, []byte(markup+strings.Repeat("x", 100_000))
		m.Headers[markup], m.Headers[broker.HeaderOriginalQueue] = []any{markup}, markup
	})
	p.fail(2, 1, "", func(m *broker.Message) { m.Headers, m.Body = nil, []byte("\x89PNG\r\n\x1a\n\x00") })
	p.open()
	p.shows("#groups", markup+`\u202e\x1b[31m`, "no cause was recorded", "origin unknown")
	p.shows("#detail", markup, "more bytes not shown")
	p.picture("hostile")
	p.press("r")
	p.shows("#ask", markup)
	p.press(kb.Enter)
	p.shows("#notice", "<img src=x", "no longer exists")
	if got := p.eval(`document.querySelectorAll("img[src=x], body script").length + document.title`); !strings.HasPrefix(got, "0(") {
		t.Errorf("content became markup: %s", got)
	}
	p.do(chromedp.EmulateViewport(390, 1300))
	p.picture("hostile-narrow")
	p.press("j")
	p.shows("#body", "89 50 4e 47")
}

func TestHugeQueue(t *testing.T) {
	p := newPage(t, topology.Queue{})
	p.fail(1, 6000, timeout)
	p.fail(1, 1200, "the warehouse answered with code %d")
	p.open()
	p.shows("#range", "1–50 of 7,200")
	p.shows("#causes", "Over 1,000 causes", "201 more letters")
	p.picture("huge")
	p.do(chromedp.EmulateViewport(390, 1300))
	p.picture("narrow")
	p.do(chromedp.EmulateViewport(1024, 700))

	p.press("R")
	p.shows("#ask", "Replay 7,200 letters?")
	p.do(chromedp.SetValue(chromedp.CSS("#rate"), "100"))
	p.click("#yes")
	p.shows("#working", "of 7,200")
	p.picture("replaying")
	p.click("#stop")
	p.shows("#notice", "Stopped")
	rabbittest.Eventually(t, "the page and the broker account for every letter", func() bool {
		sent, _ := p.b.InspectQueue(t.Context(), "billing")
		return sent.Messages > 0 && strings.HasSuffix(strings.ReplaceAll(p.eval(`document.getElementById("range").innerText`), ",", ""), fmt.Sprint(7200-sent.Messages))
	})
}

func TestAsksBeforeEachRiskyLook(t *testing.T) {
	p := newPage(t, topology.Queue{DeliveryLimit: 20})
	p.fail(1, 1, timeout)
	p.open()
	p.shows("#ask", "delivery limit of 20")
	p.picture("risky")
	p.click("#no")
	p.shows("#empty", "Not read yet")
	p.click("#look")
	p.click("#yes")
	p.shows("#letter-id", "order-1")
	p.click("#look")
	p.shows("#ask", "delivery limit of 20")
	p.click("#no")

	browser, err := p.b.Browse(t.Context(), "billing.dlq")
	must(t, err)
	if d, err := browser.Next(t.Context()); err != nil || d == nil || d.Returns != 1 {
		t.Errorf("got %+v, %v; want a letter that was looked at once", d, err)
	}
}

func TestSaysWhenSomeoneElseIsReading(t *testing.T) {
	p := newPage(t, topology.Queue{})
	p.fail(1, 1, timeout)
	must(t, deadletter.Queue{Broker: p.b, Name: "billing.dlq"}.Browse(t.Context(), deadletter.Filter{}, func(*deadletter.Letter) error {
		p.open()
		p.shows("#notice", "someone else is browsing or replaying")
		return nil
	}))
	p.click("#look")
	p.shows("#letter-id", "order-1")
}

func TestChangeIsToTheQueueThatWasAskedAbout(t *testing.T) {
	p := newPage(t, topology.Queue{})
	p.fail(1, 2, timeout)
	p.fail(7, 3, timeout, func(m *broker.Message) { m.RoutingKey = "email.dlq" })
	p.open()
	p.shows("#letter-id", "order-1")
	p.press("D")
	p.shows("#ask", "Discard 2 letters?", "billing.dlq")
	p.eval(`addEventListener("hashchange", () => window.moved = true); location.hash = "email.dlq"`) // as a bookmark or Back would
	rabbittest.Eventually(t, "the page has settled", func() bool {
		return p.eval(`window.moved && document.getElementById("working").hidden`) == "true"
	})
	p.click("#yes")
	p.shows("#notice", "Discarded 2 letters.")
	p.depth("email.dlq", 3)
	p.depth("billing.dlq", 0)
}
