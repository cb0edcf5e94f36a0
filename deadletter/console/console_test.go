package console_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

var must = rabbittest.Must

func TestOnlyItsOwnPageChangesAnything(t *testing.T) {
	b := memory.New()
	defer b.Close()
	plan, err := topology.Config{Queues: map[string]topology.Queue{"work": {}}}.Resolve()
	must(t, err)
	must(t, plan.Declare(t.Context(), b))
	must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: "work.dlq"}, &broker.Message{RoutingKey: "work"}))
	h := http.StripPrefix("/admin/", console.New(b, plan))

	const good = `{"queue":"work.dlq","filter":{"limit":1}}`
	for _, c := range []struct {
		method, header, value, body string
		status, left                int
	}{
		{http.MethodGet, "Sec-Fetch-Site", "same-origin", good, http.StatusNotFound, 1},
		{http.MethodPost, "Sec-Fetch-Site", "cross-site", good, http.StatusForbidden, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-site", good, http.StatusForbidden, 1},
		{http.MethodPost, "Origin", "http://other.test", good, http.StatusForbidden, 1},
		{http.MethodPost, "Content-Type", "text/plain", good, http.StatusUnsupportedMediaType, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-origin", `{"queue":"work","filter":{"limit":1}}`, http.StatusNotFound, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-origin", `{"queue":"work.dlq","filter":{"limit":1,"cuase":"x"}}`, http.StatusBadRequest, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-origin", strings.Repeat(" ", 1<<17) + good, http.StatusBadRequest, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-origin", `{"queue":"work.dlq"}`, http.StatusOK, 1},
		{http.MethodPost, "Sec-Fetch-Site", "same-origin", good, http.StatusOK, 0},
	} {
		req, answer := httptest.NewRequest(c.method, "/admin/api/discard", strings.NewReader(c.body)), httptest.NewRecorder()
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set(c.header, c.value)
		h.ServeHTTP(answer, req)
		state, err := b.InspectQueue(t.Context(), "work.dlq")
		if answer.Code != c.status || state.Messages != c.left || err != nil {
			t.Errorf("%s with %s %s and %.60s: status %d, %d left, %v", c.method, c.header, c.value, c.body, answer.Code, state.Messages, err)
		}
	}
}
