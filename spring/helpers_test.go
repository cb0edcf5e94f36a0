package spring_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
)

var (
	must  = rabbittest.Must
	quiet = spring.Logger(slog.New(slog.DiscardHandler))
)

func same(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func mentions(t testing.TB, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got  %.2000v\nwant %s", got, want)
	}
}

// write makes a directory of files, given as name and content in turn.
func write(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		must(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(file[0])), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return dir
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func load(t testing.TB, path string, opts ...spring.Option) *spring.Config {
	t.Helper()
	c, err := spring.Load(path, append(opts, quiet)...)
	must(t, err)
	return c
}

func loadYAML(t testing.TB, text string, opts ...spring.Option) *spring.Config {
	t.Helper()
	return load(t, write(t, "application.yml", text), opts...)
}

// autoConfig nests lines under rabbitmq.auto-config. The first is line 2.
func autoConfig(lines ...string) string {
	return "rabbitmq.auto-config:\n  " + strings.Join(lines, "\n  ") + "\n"
}

// objects lists what c declares, one object a line.
func objects(t testing.TB, c topology.Config) []string {
	t.Helper()
	plan, err := c.Resolve()
	must(t, err)
	var lines []string
	add := func(line string, flags map[string]bool, args topology.Arguments) {
		for _, name := range []string{"durable", "auto-delete", "exclusive", "internal", "external"} {
			if flags[name] {
				line += " " + name
			}
		}
		if len(args) > 0 {
			line += " " + strings.TrimPrefix(fmt.Sprint(args), "map")
		}
		lines = append(lines, line)
	}
	for _, e := range plan.Exchanges {
		add(fmt.Sprint(e.Type, " ", e.Name), map[string]bool{"durable": e.Durable, "auto-delete": e.AutoDelete, "internal": e.Internal, "external": e.External}, e.Arguments)
	}
	for _, q := range plan.Queues {
		add("queue "+q.Name, map[string]bool{"durable": q.Durable, "auto-delete": q.AutoDelete, "exclusive": q.Exclusive, "external": q.External}, q.Arguments)
	}
	for _, b := range plan.Bindings {
		add(fmt.Sprintf("bind %s %q %s", b.Exchange, b.RoutingKey, b.Queue), map[string]bool{"external": b.External}, b.Arguments)
	}
	slices.Sort(lines)
	return lines
}
