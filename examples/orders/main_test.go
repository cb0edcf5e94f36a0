package main

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/warren/warren/internal/rabbittest"
)

func TestDemoInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { checkDemo(t, "", "using a broker in memory") })
}

func TestDemoTwiceOnRabbitMQ(t *testing.T) {
	url := rabbittest.NewVHost(t).URL
	for range 2 {
		checkDemo(t, url, "using RabbitMQ")
	}
}

func checkDemo(t *testing.T, url, banner string) {
	t.Helper()
	var out strings.Builder
	rabbittest.Must(t, run(t.Context(), url, &out))
	lines := []string{
		banner,
		"1  attempt 1    paid",
		"2  attempt 1    failed: the bank timed out",
		"2  attempt 2    failed: the bank timed out",
		"2  attempt 3    paid",
		"3  attempt 1    failed: card declined",
		`3  dead letter  in billing.dlq, with the cause "charging order-\d+: card declined"`,
	}
	for _, line := range lines {
		if !regexp.MustCompile(line).MatchString(out.String()) || strings.Count(out.String(), "\n") != len(lines) {
			t.Fatalf("want %d lines, one with %q, in:\n%s", len(lines), line, &out)
		}
	}
}
