package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/internal/rabbittest"
)

func TestServesHealthAndEveryDocumentedMetric(t *testing.T) {
	t.Run("memory", func(t *testing.T) { check(t, "", "jobs") })
	t.Run("rabbitmq", func(t *testing.T) { check(t, rabbittest.URL(t), rabbittest.Name(t)) })
}

func check(t *testing.T, url, queue string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rabbittest.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, listener, url, queue, 5*time.Millisecond) }()
	defer func() {
		stop()
		rabbittest.Must(t, <-done)
	}()
	get := func(path string) (int, string) {
		resp, err := http.Get("http://" + listener.Addr().String() + path)
		rabbittest.Must(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		rabbittest.Must(t, err)
		return resp.StatusCode, string(body)
	}

	var page string
	deadLetters := regexp.MustCompile(`(?m)^warren_queue_dead_letters\{messaging_destination_name="` + queue + `\.dlq".*\} [1-9]`)
	rabbittest.Eventually(t, "a dead letter is counted", func() bool {
		_, page = get("/metrics")
		return deadLetters.MatchString(page) && strings.Contains(page, `warren_outcome="dead-letter"`)
	})
	for _, path := range []string{"/health", "/health/live"} {
		if status, body := get(path); status != http.StatusOK || !strings.Contains(body, `"ready":true`) {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}

	docs, err := os.ReadFile("../../docs/monitoring.md")
	rabbittest.Must(t, err)
	for _, name := range regexp.MustCompile(`\b(?:warren|messaging)_[a-z_]+`).FindAllString(string(docs), -1) {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(page) {
			t.Errorf("%s is documented, but is no metric or label", name)
		}
	}
	for _, metric := range regexp.MustCompile(`# TYPE ((?:warren|messaging)_\S+)`).FindAllStringSubmatch(page, -1) {
		if !bytes.Contains(docs, []byte("`"+metric[1]+"`")) {
			t.Errorf("%s is not documented", metric[1])
		}
	}
}
