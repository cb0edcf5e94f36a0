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
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var must = rabbittest.Must

var screenshots = flag.String("screenshots", "", "a folder to save pictures of the page in")

// page is the console of a small shop, mounted below the root, in headless Chromium.
type page struct {
	t   *testing.T
	b   *broker.Conn
	ctx context.Context
	url string
}

func newPage(t *testing.T, dlq topology.Queue) *page {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		rabbittest.Skip(t, "needs chromium on the PATH")
	}

	p := &page{t: t, b: rabbittest.Dial(t, rabbittest.NewVHost(t).URL)}
	plan, err := topology.Config{
		DefaultQueue: topology.Queue{Delays: new(false)},
		Queues:       map[string]topology.Queue{"billing": {}, "email": {}, "shipping": {}},
		DeadLetter:   topology.DeadLetter{Queue: dlq},
	}.Resolve()
	must(t, err)
	must(t, plan.Declare(t.Context(), p.b))
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", console.New(p.b, plan)))
	server := httptest.NewServer(mux)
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
	p.do(chromedp.Navigate(p.url))
	p.eval(`window.faults = ""; for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
		addEventListener(kind, (e) => faults += kind + ": " + (e.message ?? e.reason ?? e.violatedDirective)); ""`)
	p.t.Cleanup(func() {
		if faults := p.eval("faults"); faults != "" {
			p.t.Error(faults)
		}
	})
}

func (p *page) eval(script string) string {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[any](script))
	must(p.t, err)
	return fmt.Sprint(result)
}

func (p *page) click(selector string) { p.t.Helper(); p.do(chromedp.Click(chromedp.CSS(selector))) }
func (p *page) press(keys string)     { p.t.Helper(); p.do(chromedp.KeyEvent(keys)) }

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

// picture checks that nothing is wider than the window, and saves a screenshot if asked to.
func (p *page) picture(name string) {
	p.t.Helper()
	if p.eval(`[document.documentElement, ...document.querySelectorAll("main, .list, #detail")].some((e) => e.scrollWidth > e.clientWidth)`) != "false" {
		p.t.Errorf("%s: the page scrolls sideways", name)
	}
	if *screenshots != "" {
		png, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		must(p.t, err)
		must(p.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o600))
	}
}

func (p *page) darken() {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	must(p.t, err)
}

// fail puts n letters in billing.dlq. A cause may hold the order's number as %d.
func (p *page) fail(first, n int, cause string, edits ...func(*broker.Message)) {
	p.t.Helper()
	letters := make([]*broker.Message, n)
	for i := range letters {
		order := first + i
		cause := strings.ReplaceAll(cause, "%d", fmt.Sprint(order))
		parts := strings.Split(cause, ": ")
		letters[i] = &broker.Message{
			RoutingKey: "billing.dlq", ID: fmt.Sprint("order-", order), Type: "OrderPlaced", ContentType: "application/json",
			CorrelationID: fmt.Sprint("checkout-", order*7),
			Body:          fmt.Appendf(nil, `{"order":%d,"customer":"cus_%x","currency":"EUR","total":%d.90,"items":3}`, order, order*977, order%300),
			Headers: map[string]any{
				broker.HeaderOriginalQueue: "billing", broker.HeaderOriginalExchange: "orders", broker.HeaderOriginalRoutingKey: "order.placed",
				broker.HeaderException: cause, broker.HeaderFailedAttempts: 5,
				broker.HeaderStackTrace: "*fmt.wrapError: " + cause + "\nCaused by: *errors.errorString: " + parts[len(parts)-1],
				broker.HeaderFailedAt:   time.Now().UTC().Add(time.Duration(order-6100) * 2 * time.Second).Format("Mon Jan 02 15:04:05 MST 2006"),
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
