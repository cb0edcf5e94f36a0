// Package console is a web page for reading, replaying and discarding dead
// letters. It is embedded, and loads nothing from elsewhere.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/topology"
)

//go:embed page
var embedded embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type console struct {
	broker broker.Broker
	plan   *topology.Plan
	names  []string // of the dead-letter queues
}

// New returns the console for the queues of plan. It opens only their dead-letter
// queues, and only for a POST from its own page.
//
// It has no login of its own, and shows message bodies: put it behind yours. To
// serve it below the root, use [http.StripPrefix] and a path that ends in a slash.
func New(b broker.Broker, plan *topology.Plan) http.Handler {
	c := &console{b, plan, deadletter.Names(plan)}
	page, _ := fs.Sub(embedded, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /api/queues", c.queues)
	mux.Handle("POST /api/look", c.task(look))
	mux.Handle("POST /api/replay", c.task(replay))
	mux.Handle("POST /api/discard", c.task(discard))
	guarded := http.NewCrossOriginProtection().Handler(mux)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		if !strings.HasPrefix(r.URL.Path, "/") { // the stripped prefix took the slash
			r = r.Clone(r.Context())
			r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
		}
		guarded.ServeHTTP(w, r)
	})
}

type queueView struct {
	Name      string `json:"name"`
	Dead      bool   `json:"dead"`
	Messages  int    `json:"messages"`
	Consumers int    `json:"consumers"`
	Problem   string `json:"problem,omitempty"`
}

// queues asks for depths, which touches no message.
func (c *console) queues(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	status, views := c.broker.Status(), []queueView{}
	for _, q := range c.plan.Queues {
		if q.Role != topology.RoleDelay && !q.Exclusive {
			views = append(views, queueView{Name: q.Name, Dead: slices.Contains(c.names, q.Name)})
		}
	}
	slices.SortFunc(views, func(a, b queueView) int { return strings.Compare(a.Name, b.Name) })
	views = slices.Compact(views)
	for i := range views {
		v := &views[i]
		if !status.Connected {
			v.Problem = "unknown"
		} else if state, err := c.broker.InspectQueue(ctx, v.Name); errors.Is(err, topology.ErrNotFound) {
			v.Problem = "missing"
		} else if err != nil {
			v.Problem = "unknown"
		} else {
			v.Messages, v.Consumers = state.Messages, state.Consumers
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"broker": status, "queues": views}) // it fails only if the page has left
}
