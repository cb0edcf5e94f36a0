package console_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/topology"
)

func Example() {
	b := memory.New()
	defer b.Close()
	plan, err := topology.Config{Queues: map[string]topology.Queue{"billing": {}}}.Resolve()
	if err != nil {
		log.Panic(err)
	}

	page := console.New(b, plan, console.User(func(r *http.Request) string { return r.Header.Get("X-Forwarded-User") }))
	defer page.Close()
	admin := http.NewServeMux() // which your service serves behind its login
	admin.Handle("/dead-letters/", http.StripPrefix("/dead-letters", page))

	answer := httptest.NewRecorder()
	admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/dead-letters/", nil))
	fmt.Println(answer.Code, answer.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}
