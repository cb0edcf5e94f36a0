package console

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/warren/warren/internal/display"
)

//go:embed page
var embedded embed.FS

const (
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

	// pageHeader is on every request of the page. A browser lets no other site add it.
	pageHeader = "X-Warren-Console"

	// An edited body may grow sixfold when it is written as JSON.
	maxRequest, maxEditRequest = 64 << 10, 6*maxShownBody + 1<<20
)

func (c *Console) routes() http.Handler {
	page, _ := fs.Sub(embedded, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /api/queues", answer(c.overview))
	mux.Handle("GET /api/letters", answer(c.letters))
	mux.Handle("GET /api/letter", answer(c.letter))
	mux.Handle("GET /api/draft", answer(c.draft))
	mux.Handle("GET /api/body", handler(c.downloadBody))
	mux.Handle("GET /api/export", handler(c.export))
	mux.Handle("POST /api/looks", answer(c.startLook))
	mux.Handle("POST /api/tasks", answer(c.propose))
	mux.Handle("POST /api/tasks/{id}/start", answer(c.startChange))
	mux.Handle("POST /api/tasks/{id}/stop", answer(c.stopTask))

	// Over plain HTTP a browser sends no Sec-Fetch-Site. The protection then compares
	// Origin with Host, which a reverse proxy may have changed.
	guarded := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Sec-Fetch-Site") == "" && r.Header.Get(pageHeader) != "" {
			mux.ServeHTTP(w, r)
		} else {
			guarded.ServeHTTP(w, r)
		}
	})
}

// ServeHTTP serves the page and its requests.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	if !strings.HasPrefix(r.URL.Path, "/") { // the stripped prefix took the slash
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	c.handler.ServeHTTP(w, r)
}

// refusalError is an error in words for the person, with its HTTP status.
type refusalError struct {
	status int
	text   string
}

func (e refusalError) Error() string { return e.text }

func refusal(status int, format string, args ...any) error {
	return refusalError{status, fmt.Sprintf(format, args...)}
}

// handler is an [http.Handler] that may fail before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		status := http.StatusInternalServerError
		if refused, ok := errors.AsType[refusalError](err); ok {
			status = refused.status
		}
		writeJSON(w, status, map[string]string{"refusal": display.Line(err.Error())})
	}
}

// answer serves what f returns as JSON.
func answer[T any](f func(*http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		// No form can send this type, so it also guards browsers that name no origin.
		if r.Method == http.MethodPost && r.Header.Get("Content-Type") != "application/json" {
			return refusal(http.StatusUnsupportedMediaType, "The request must be application/json.")
		}
		v, err := f(r)
		if err == nil {
			writeJSON(w, http.StatusOK, v)
		}
		return err
	}
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the page has left
}

func readJSON[T any](r *http.Request, limit int64) (v T, err error) {
	in := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	in.DisallowUnknownFields()
	if err := in.Decode(&v); err != nil {
		return v, refusal(http.StatusBadRequest, "The request cannot be read: %v.", err)
	}
	return v, nil
}
