package console_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var must = rabbittest.Must

var screenshots = flag.String("screenshots", "", "a folder to save pictures of the page in; console-light.png is docs/console.png")

// page is the console of a small shop, mounted below the root, in headless Chromium.
type page struct {
	t   *testing.T
	b   *broker.Conn
	ctx context.Context
	url string
}

// setup is how a test's console differs from the usual one.
type setup struct {
	dlq     topology.Queue
	options []console.Option

	// mount adjusts the server before it starts, and may wrap its handler.
	mount func(*testing.T, *http.Server)
}

func newPage(t *testing.T, s setup) *page {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		rabbittest.Skip(t, "needs chromium on the PATH")
	}

	p := &page{t: t, b: rabbittest.Dial(t, rabbittest.NewVHost(t).URL)}
	plan, err := topology.Config{
		DefaultQueue: topology.Queue{Delays: new(false)},
		Queues:       map[string]topology.Queue{"billing": {}, "email": {}, "shipping": {}},
		DeadLetter:   topology.DeadLetter{Queue: s.dlq},
	}.Resolve()
	must(t, err)
	must(t, plan.Declare(t.Context(), p.b))
	c := console.New(p.b, plan, append(s.options, console.Logger(rabbittest.Logger(t)))...)
	t.Cleanup(func() { _ = c.Close() })
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", c))
	server := httptest.NewUnstartedServer(mux)
	if s.mount != nil {
		s.mount(t, server.Config)
	}
	server.Start()
	t.Cleanup(server.Close)
	p.url = server.URL + "/admin/"

	opts := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for _, name := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-dev-shm-usage",
		"disable-background-networking", "disable-component-update", "disable-sync",
	} {
		opts = append(opts, chromedp.Flag(name, true))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*rabbittest.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	p.ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	p.do(chromedp.EmulateViewport(1440, 900))
	return p
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	must(p.t, chromedp.Do(p.ctx, steps...))
}

// open loads the page, and fails the test if a script throws or breaks the content policy.
func (p *page) open() {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{
		Source: `for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
			addEventListener(kind, (e) => sessionStorage.faults = kind + ": " + (e.error?.stack ?? e.reason?.stack ?? e.violatedDirective))`,
	})
	must(p.t, err)
	p.do(chromedp.Navigate(p.url))
	p.t.Cleanup(func() {
		if faults := p.eval(`sessionStorage.faults ?? ""`); faults != "" {
			p.t.Error(faults)
		}
	})
}

// until waits for a script to be true.
func (p *page) until(script string) {
	p.t.Helper()
	rabbittest.Eventually(p.t, script, func() bool { return p.eval(script) == "true" })
}

// set changes a field as a person would.
func (p *page) set(selector, value string) {
	p.t.Helper()
	p.eval(fmt.Sprintf(`{ const e = document.querySelector(%q); e.value = %q; e.dispatchEvent(new Event("change")) }`, selector, value))
}

// download returns what a link leads to.
func (p *page) download(selector string) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](
		fmt.Sprintf(`fetch(document.querySelector(%q).href).then((r) => r.text())`, selector), chromedp.EvalAwaitPromise))
	must(p.t, err)
	return text
}

func (p *page) eval(script string) string {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[any](script))
	must(p.t, err)
	return fmt.Sprint(result)
}

func (p *page) press(keys string) { p.t.Helper(); p.do(chromedp.KeyEvent(keys)) }

// click waits until the element can be clicked, and the list is that of the address.
func (p *page) click(selector string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`{ const e = document.querySelector(%q); !!e?.checkVisibility() && !e.disabled && !document.querySelector("[aria-busy=true]") }`, selector))
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

// read waits until the look has ended, and the list shows the text.
func (p *page) read(text string) {
	p.t.Helper()
	p.shows("#range", text)
	p.until(`!document.querySelector(".running.look, [aria-busy=true]")`)
}

// search types over the slash, which the driver sends as a character whatever the page does with the key.
func (p *page) search(text string) { p.t.Helper(); p.press("/" + kb.Backspace + text + kb.Enter) }

// shows waits until the element is visible and has all of texts in it.
func (p *page) shows(selector string, texts ...string) {
	p.t.Helper()
	var got string
	defer func() {
		if p.t.Failed() {
			p.t.Logf("%s reads %.300q; the page reads %.1000q", selector, got, p.eval("document.body.innerText"))
		}
	}()
	for _, want := range texts {
		rabbittest.Eventually(p.t, selector+" shows "+want, func() bool {
			got = p.eval(fmt.Sprintf(`{ const e = document.querySelector(%q); e?.checkVisibility() ? e.innerText : "" }`, selector))
			return strings.Contains(got, want)
		})
	}
}

// picture checks that nothing is wider than the window. If asked to, it saves a
// screenshot in light and one in dark.
func (p *page) picture(name string) {
	p.t.Helper()
	if p.eval(`[document.documentElement, ...document.querySelectorAll("main, .list, #detail, dialog")].some((e) => e.scrollWidth > e.clientWidth)`) != "false" {
		p.t.Errorf("%s: the page scrolls sideways", name)
	}
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(p.t, err)
		png, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		must(p.t, err)
		must(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), png, 0o600))
	}
}

var started = time.Now().UTC().Truncate(time.Minute)

// fail puts n letters in billing.dlq. A cause may hold the order's number as %d.
// An order with a higher number failed later.
func (p *page) fail(first, n int, cause string, edits ...func(*broker.Message)) {
	p.t.Helper()
	letters := make([]*broker.Message, n)
	for i := range letters {
		order := first + i
		cause := strings.ReplaceAll(cause, "%d", fmt.Sprint(order))
		failedAt := started.Add(time.Duration(order-6100) * 2 * time.Second)
		parts := strings.Split(cause, ": ")
		letters[i] = &broker.Message{
			RoutingKey: "billing.dlq", ID: fmt.Sprint("order-", order), Type: "OrderPlaced", ContentType: "application/json",
			Timestamp:     failedAt.Add(-time.Minute),
			CorrelationID: fmt.Sprint("checkout-", order*7),
			Body:          fmt.Appendf(nil, `{"order":%d,"customer":"cus_%x","currency":"EUR","total":%d.90,"items":3}`, order, order*977, order%300),
			Headers: map[string]any{
				broker.HeaderOriginalQueue: "billing", broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.placed",
				broker.HeaderException: cause, broker.HeaderFailedAttempts: 5,
				broker.HeaderStackTrace: "*fmt.wrapError: " + cause + "\nCaused by: *errors.errorString: " + parts[len(parts)-1],
				broker.HeaderFailedAt:   failedAt.Format("Mon Jan 02 15:04:05 MST 2006"),
				"traceparent":           fmt.Sprintf("00-4bf92f3577b34da6a3ce929d%08x-00f067aa0ba902b7-01", order),
			},
		}
		for _, edit := range edits {
			edit(letters[i])
		}
	}
	must(p.t, p.b.Publish(p.t.Context(), letters...))
}

func (p *page) depth(queue string, n int) { p.t.Helper(); rabbittest.AwaitDepth(p.t, p.b, queue, n) }
