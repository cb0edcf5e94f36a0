package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/console"
)

// replayAll confirms a replay of the n letters that are listed.
func (p *page) replayAll(n int, rate string) {
	p.t.Helper()
	p.click("#replay-list")
	p.shows("#ask", fmt.Sprintf("Replay %d letters?", n))
	p.set("#ask [name=rate]", rate)
	p.click("#yes")
}

func TestATaskOutlivesItsPage(t *testing.T) {
	var loggedOut atomic.Bool
	p := newPage(t, setup{
		options: []console.Option{console.User(func(*http.Request) string { return "ann" })},
		mount: func(_ *testing.T, server *http.Server) {
			inner := server.Handler
			server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if loggedOut.Load() {
					http.Redirect(w, r, "/login", http.StatusFound)
				} else {
					inner.ServeHTTP(w, r)
				}
			})
		},
	})
	p.fail(4000, 700, "card declined")
	p.fail(5000, 300, timeout)
	p.open()
	p.read("of 1,000")
	p.search("gateway")
	p.read("of 300")
	p.replayAll(300, "1")
	p.shows(".running.replay", " of 300", "ann")
	p.do(chromedp.Reload())
	p.shows(".running.replay", " of 300")
	p.until(`/ of [12]\d\d$/.test(document.getElementById("range")?.innerText)`) // those that have gone leave the list
	p.picture("replaying")

	loggedOut.Store(true)
	p.shows("#trouble", "Your login has expired")
	loggedOut.Store(false)
	p.until(`!document.getElementById("trouble")`)
	p.click(".stop")
	p.shows(".finished", "of 300 letters. It was stopped.")
	sent, err := p.b.InspectQueue(t.Context(), "billing")
	must(t, err)
	p.do(chromedp.Reload())
	p.shows(".finished", fmt.Sprintf("Replayed %d of 300 letters.", sent.Messages))
	p.shows("#range", fmt.Sprint("of ", 300-sent.Messages))
	p.depth("billing.dlq", 1000-sent.Messages)
}

func TestSaysWhenSomeoneElseIsReading(t *testing.T) {
	p := newPage(t, setup{})
	p.fail(1, 1, timeout)
	must(t, deadletter.Queue{Broker: p.b, Name: "billing.dlq"}.Browse(t.Context(), deadletter.Filter{}, func(*deadletter.Letter) error {
		p.open()
		p.shows("#notices", "Waiting for someone else who is reading this queue.")
		p.shows("#dead-queues", "someone is reading it")
		return nil
	}))
	p.shows("#letter-id", "order-1")
}

// plainWriter hides every ability of a ResponseWriter but the basic ones, as logging middleware often does.
type plainWriter struct{ http.ResponseWriter }

// The replay lasts three times as long as any timeout here.
func TestWorksTheSameHoweverItIsMounted(t *testing.T) {
	const limit = 2 * time.Second
	hide := func(_ *testing.T, server *http.Server) {
		inner := server.Handler
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner.ServeHTTP(plainWriter{w}, r) })
	}
	for name, mount := range map[string]func(*testing.T, *http.Server){
		"wrapped writer": hide,
		"WriteTimeout":   func(t *testing.T, server *http.Server) { hide(t, server); server.WriteTimeout = limit },
		"TimeoutHandler": func(_ *testing.T, server *http.Server) {
			server.Handler = http.TimeoutHandler(server.Handler, limit, "")
		},
		"reverse proxy": func(t *testing.T, server *http.Server) {
			backend := httptest.NewServer(server.Handler)
			t.Cleanup(backend.Close)
			target, err := url.Parse(backend.URL)
			must(t, err)
			server.Handler = &httputil.ReverseProxy{
				Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
				Transport: &http.Transport{ResponseHeaderTimeout: limit},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPage(t, setup{mount: mount})
			p.fail(1, 60, timeout)
			p.open()
			p.read("of 60")
			p.fail(100, 40, timeout) // nobody has seen these
			p.shows("#arrived", "40 letters have arrived")
			p.replayAll(60, "10")
			p.shows(".finished", "Replayed 60 letters.")
			p.depth("billing", 60)
			p.depth("billing.dlq", 40)
		})
	}
}
