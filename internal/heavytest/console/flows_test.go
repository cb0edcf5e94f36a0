package console_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

const timeout = "charging order %d: payment gateway: status 503"

// incident fills billing.dlq with 262 letters of four causes.
func (p *page) incident() {
	p.t.Helper()
	for _, queue := range []string{"email", "shipping"} {
		_, err := p.b.Consume(p.t.Context(), queue, 1, func(*broker.Delivery) {})
		must(p.t, err)
	}
	p.fail(4700, 2, "panic: runtime error: invalid memory address or nil pointer dereference")
	p.fail(4900, 9, "loading customer for order %d: context deadline exceeded")
	for first := 5000; first < 5740; first += 20 {
		p.fail(first, 1, "charging order %d: card declined")
	}
	p.fail(5800, 214, timeout)
}

func TestWithAMouse(t *testing.T) {
	p := newPage(t, setup{})
	p.incident()
	p.open()
	p.read("1–50 of 262")
	p.shows("#groups", "214", "charging order #: payment gateway: status 503", "card declined")
	p.shows("#dead-queues", "billing.dlq\n262", "email.dlq\n0")
	p.shows("#work-queues", "no consumer", "1 consumer")
	p.shows("#letter", "order-6013", `"order": 6013`, "4bf92f3577b34da6a3ce929d0000177d", "Caused by", "x-original-queue", "Delivery mode")
	p.picture("console")

	p.click("#groups > :nth-child(2)")
	p.shows("#range", "1–50 of 214")
	p.click("#letters > :nth-child(2)")
	p.shows("#letter-id", "order-6012")
	p.click("#replay-one")
	p.shows("#ask", "Replay 1 letter?", "order-6012")
	p.click("#yes")
	p.shows("#notices", "Replayed 1 letter.")
	p.shows("#letter-id", "order-6011")
	if m := rabbittest.Take(t, p.b, "billing", 1)[0]; m.ID != "order-6012" {
		t.Errorf("replayed %s", m.ID)
	}

	p.shows("#range", "of 213")
	p.click("#older")
	p.shows("#range", "51–100 of 213")
	if lines := strings.Count(p.download("#export"), "\n"); lines != 213 {
		t.Errorf("the export has %d lines", lines)
	}
	p.click("#replay-list")
	p.shows("#ask", "Replay 213 letters?", "status 503")
	p.set("#ask [name=to]", "billing")
	p.picture("confirm")
	p.click("#yes")
	p.shows("#notices", "Replayed 213 letters to billing.")
	p.depth("billing", 213)
	p.shows("#groups > :first-child", "48")

	p.click("#groups > :first-child")
	p.shows("#range", "48 letters")
	p.click(".bar")
	p.shows("#range", "2 letters")
	p.click("#discard-list")
	p.shows("#ask", "Discard 2 letters?", "Failed")
	p.click("#yes")
	p.shows("#empty", "Nothing matches")
	p.click("#clear")
	p.shows("#range", "46 letters")
	p.depth("billing.dlq", 46)
}

func TestDiscardDeletesOnlyWhatWasShown(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 60, timeout)
	p.open()
	p.read("of 60")
	p.press("D")
	p.shows("#ask", "Discard 60 letters?")
	_, err := deadletter.Queue{Broker: p.b, Name: "billing.dlq"}.Replay(t.Context(), deadletter.Filter{Limit: 30}, deadletter.ReplayOptions{})
	must(t, err)
	p.fail(100, 25, "a new cause")
	p.click("#yes")
	p.shows("main", "Discarded ")
	p.depth("billing.dlq", 25)
	p.shows("#groups > :first-child", "25")
	p.shows("#notices", "Discarded 30 of 60 letters. 30 had already left the queue.")
}

func TestWithAKeyboard(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 2, "card declined", func(m *broker.Message) { m.Headers[broker.HeaderOriginalQueue] = "removed" })
	p.fail(3, 3, timeout, func(m *broker.Message) { m.Headers[broker.HeaderStackTrace] = strings.Repeat("frame\n", 99) })
	p.open()
	p.read("5 letters")
	p.shows("#letter-id", "order-5")
	p.until(`(document.getElementById("detail").scrollTop = 100, document.getElementById("detail").scrollTop > 0)`)
	p.press("jjk")
	p.shows("#letter-id", "order-4")
	p.until(`document.getElementById("detail").scrollTop === 0 && !document.getElementById("discard-one").disabled`)
	p.press("d")
	p.shows("#ask", "Discard 1 letter?")
	p.press(kb.Enter) // which cancels
	p.until(`!document.getElementById("ask")`)
	p.press("d")
	p.shows("#ask", "Discard 1 letter?", "order-4")
	p.press(kb.Tab + kb.Enter)
	p.shows("#range", "4 letters")

	p.search("no such thing")
	p.shows("#empty", "Nothing matches")
	p.press("/" + kb.Escape)
	p.read("4 letters")
	p.until(`document.getElementById("search").value === ""`)
	p.press("c" + kb.ArrowDown + kb.ArrowDown + kb.Enter)
	p.shows("#letter-id", "order-2")
	p.search("GATEWAY")
	p.shows("#letter-id", "order-5")
	p.read("2 letters")
	p.press("D")
	p.shows("#ask", "Discard 2 letters?", "GATEWAY")
	p.press(kb.Escape)
	p.until(`!document.getElementById("ask")`)
	p.press("q" + kb.Enter)
	p.read("4 letters")
	p.press("R")
	p.shows("#ask", "Replay 4 letters?")
	p.press(kb.Enter)
	p.shows("#notices", "Replayed 2 of 4 letters.", `2 stayed: queue "removed" no longer exists`)
	p.shows("#range", "2 letters")
	p.press("?")
	p.shows("#keys", "Next and previous letter")
	p.picture("keys")
	if got := rabbittest.Take(t, p.b, "billing", 2); got[0].ID != "order-3" || got[1].ID != "order-5" {
		t.Errorf("replayed %s and %s", got[0].ID, got[1].ID)
	}
}

func TestTheAddressHoldsTheView(t *testing.T) {
	p := newPage(t, setup{})
	p.incident()
	p.open()
	p.read("of 262")
	p.search("CHARGING")
	p.shows("#range", "of 251")
	p.set("#within", "60")
	p.click("#groups > :nth-child(2)")
	p.shows("#range", "1–50 of 214")
	p.click("#older")
	p.shows("#range", "51–100 of 214")
	p.click("#letters > :nth-child(3)")
	isTheView := func() {
		t.Helper()
		p.shows("#range", "51–100 of 214")
		p.shows("#letter-id", "order-5961")
		p.until(`document.getElementById("search").value === "CHARGING" && document.getElementById("within").value === "60"`)
	}
	isTheView()
	p.do(chromedp.Reload())
	isTheView()

	p.eval(`location.hash = "typo.dlq"`)
	p.shows("#empty", "Unknown queue", "typo.dlq")
	p.eval("history.back()")
	isTheView()
	p.eval(`location.hash = location.hash.replace(/\?.*(letter=[^&]*).*/, "?$1")`)
	p.shows("#range", "51–100 of 262")
	p.shows("#letters [aria-current=true]", "order-5961")
}

func TestSaysThatLettersHaveArrived(t *testing.T) {
	p := newPage(t, setup{})
	p.open()
	p.shows("#empty", "No dead letters")
	p.picture("empty")
	p.fail(4700, 20, timeout)
	p.shows("#arrived", "20 letters have arrived since this look.")
	p.shows("#empty", "20 letters not read yet")
	p.shows("#dead-queues", "growing: 20 more")
	p.click("#arrived button")
	p.read("20 letters")
	p.shows("#looked", "read just now")
	p.search(`"Order": 4711`)
	p.shows("#range", "1 letter")
	p.shows("#letter-id", "order-4711")
}

func TestEditAndReplay(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 1, timeout, func(m *broker.Message) { delete(m.Headers, broker.HeaderOriginalQueue) })
	p.open()
	p.read("1 letter")
	p.click("#edit-one")
	p.shows("#ask", "Edit and replay 1 letter?", "origin is unknown")
	p.picture("edit")
	p.set("#ask [name=to]", "email")
	p.set("#ask [name=body]", `{"order":`)
	p.click("#yes")
	p.shows("#ask-error", "line 1 is not valid JSON")
	p.set("#ask [name=body]", `{"order":2}`)
	p.set("#ask [name=headers]", `{"tenant":"acme"}`)
	p.click("#yes")
	p.shows("#notices", "Replayed 1 letter to email.")
	if m := rabbittest.Take(t, p.b, "email", 1)[0]; string(m.Body) != `{"order":2}` || m.Headers["tenant"] != "acme" || m.Headers[deadletter.HeaderEdited] == nil {
		t.Errorf("got %+v", m)
	}
	p.depth("billing.dlq", 0)
}

func TestOnAPhone(t *testing.T) {
	p := newPage(t, setup{})
	p.incident()
	p.do(chromedp.EmulateViewport(390, 844))
	p.open()
	p.read("of 262")
	p.picture("phone")
	p.click("#letters > :nth-child(20)")
	p.shows("#letter-id", "order-5994")
	p.until(`{ const box = document.querySelector("#detail .cause").getBoundingClientRect(); box.top >= 0 && box.bottom <= innerHeight }`)
	p.picture("phone-letter")
	p.click("#edit-one")
	p.shows("#ask", "Edit and replay")
	p.picture("phone-edit")
	p.click("#no")
	p.click("#back")
	p.until(`!document.getElementById("letter").checkVisibility() && scrollY > 0`)
}

func TestReadOnlyOffersNoChange(t *testing.T) {
	p := newPage(t, setup{options: []console.Option{console.ReadOnly()}})
	p.fail(1, 2, timeout)
	p.open()
	p.shows("#letter-id", "order-2")
	p.shows("nav", "read-only")
	if text := p.eval("document.body.innerText"); strings.Contains(text, "Replay") || strings.Contains(text, "Discard") || !strings.Contains(text, "Export") {
		t.Errorf("the page reads %s", text)
	}
}

func TestAsksBeforeEachRiskyLook(t *testing.T) {
	p := newPage(t, setup{dlq: topology.Queue{DeliveryLimit: 20}})
	p.fail(1, 1, timeout)
	p.open()
	p.shows("#look-failed", "delivery limit of 20")
	p.shows("#empty", "Not read yet")
	p.picture("risky")
	p.click("#accept-risk")
	p.read("1 letter")
	p.click("#look")
	p.shows("#look-failed", "delivery limit of 20")
	p.click("#replay-one")
	p.shows("#ask", "delivery limit of 20")

	browser, err := p.b.Browse(t.Context(), "billing.dlq")
	must(t, err)
	if d, err := browser.Next(t.Context()); err != nil || d == nil || d.Returns != 1 {
		t.Errorf("got %+v, %v; want a letter that was looked at once", d, err)
	}
}

func TestChangeIsToTheQueueThatWasAskedAbout(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 2, timeout)
	p.fail(7, 3, timeout, func(m *broker.Message) { m.RoutingKey = "email.dlq" })
	p.open()
	p.read("2 letters")
	p.press("D")
	p.shows("#ask", "Discard 2 letters?", "billing.dlq")
	p.eval(`location.hash = "email.dlq"`) // as a bookmark or Back would
	p.read("3 letters")
	p.click("#yes")
	p.shows("#notices", "Discarded 2 letters.")
	p.depth("email.dlq", 3)
	p.depth("billing.dlq", 0)
}

func TestALargeQueue(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 1200, "the warehouse answered with code %d")
	p.fail(1201, 18_800, timeout)
	p.open()
	p.shows("#dead-queues", "20,000")
	rabbittest.Eventually(t, "the look ends", func() bool {
		if badge := p.eval(`document.querySelector("#dead-queues .badge").innerText`); badge != "20,000" {
			t.Fatalf("during the look the queue's count is %s", badge)
		}
		return p.eval(`document.getElementById("range")?.innerText ?? ""`) == "1–50 of 20,000"
	})
	p.shows("#groups > :nth-child(2)", "18,800", "status 503")
	p.shows("#groups", "1,101 more letters in 1,101 rarer causes")
	p.picture("large")
	p.search(`"order": 4711`)
	p.shows("#range", "1 letter")
	p.shows("#letter-id", "order-4711")
}
