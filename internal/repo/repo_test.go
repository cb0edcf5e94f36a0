// Package repo checks the repository as a whole: its docs and its imports.
package repo

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/warren/warren"
)

func goTool(t *testing.T, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, &stderr)
	}
	return strings.Fields(string(out))
}

func TestPackagesImportOnlyThoseAboveThem(t *testing.T) {
	order := []string{"/topology", "/topology/file", "/broker", "/broker/memory", "", "/middleware", "/rpc", "/deadletter", "/deadletter/console", "/migrate", "/outbox", "/outbox/pgxoutbox", "/env", "/spring", "/warrentest"}
	for i, pkg := range order {
		for _, dep := range goTool(t, "list", "-deps", module+pkg) {
			if rest, ours := strings.CutPrefix(dep, module); ours && slices.Index(order, rest) > i {
				t.Errorf("%s depends on %s", module+pkg, dep)
			}
		}
		if imports := goTool(t, "list", "-f", `{{join .Imports " "}}`, module+pkg); pkg != "/broker" && slices.Contains(imports, "github.com/rabbitmq/amqp091-go") {
			t.Errorf("%s imports the AMQP client", module+pkg)
		}
	}
}

func TestACoreServiceLinksNextToNothing(t *testing.T) {
	allowed := []string{
		module, "github.com/rabbitmq/amqp091-go", "github.com/cenkalti/backoff/v4", "github.com/sethvargo/go-envconfig", "github.com/sosodev/duration", "github.com/agnivade/levenshtein",
		"github.com/google/uuid", "github.com/sony/gobreaker/v2", "golang.org/x/sync", "golang.org/x/time", "golang.org/x/text",
		// The OpenTelemetry API, and what that brings.
		"go.opentelemetry.io/otel", "go.opentelemetry.io/otel/trace", "go.opentelemetry.io/otel/metric", "go.opentelemetry.io/otel/log",
		"go.opentelemetry.io/auto/sdk", "github.com/go-logr/logr", "github.com/go-logr/stdr", "github.com/cespare/xxhash/v2",
	}
	for _, dep := range goTool(t, "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".", "./middleware", "./rpc", "./topology", "./broker") {
		if !slices.Contains(allowed, dep) {
			t.Errorf("a core service links %s", dep)
		}
	}
}
