package repo

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	rt "github.com/warren/warren/internal/rabbittest"
)

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	link    = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		rt.Must(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			rt.Must(t, err)
			texts[file] = string(text)
		}
	}
	return texts
}

func TestLinksInDocsLeadSomewhere(t *testing.T) {
	texts := pages(t)
	for file, text := range texts {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target, anchor, _ := strings.Cut(m[1], "#")
			if target = filepath.Join(filepath.Dir(file), target); m[1][0] == '#' {
				target = file
			}
			_, err := os.Stat(target)
			if err != nil || anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(texts[target], -1), func(h []string) bool {
				return strings.NewReplacer(" ", "-", "`", "", ",", "").Replace(strings.ToLower(h[1])) == anchor
			}) {
				t.Errorf("%s: broken link %s", file, m[1])
			}
		}
	}
}

// The blocks of a page form one file, which gets the imports that it needs.
func TestCodeInDocsCompiles(t *testing.T) {
	imports := map[string]string{
		"otel": "go.opentelemetry.io/otel", "sdktrace": "go.opentelemetry.io/otel/sdk/trace", "sdkmetric": "go.opentelemetry.io/otel/sdk/metric",
		"rate":  "golang.org/x/time/rate",
		"proto": "google.golang.org/protobuf/proto", "wrapperspb": "google.golang.org/protobuf/types/known/wrapperspb",
	}
	for _, pkg := range goTool(t, "list", "./...", "std") {
		if name := path.Base(pkg); imports[name] == "" && !regexp.MustCompile(`internal|vendor|/cmd/|/examples/`).MatchString(pkg) {
			imports[name] = pkg
		}
	}
	overlay, dir := map[string]string{}, t.TempDir()
	args := []string{"build", "-overlay", filepath.Join(dir, "overlay.json")}
	add := func(source string) {
		name := fmt.Sprintf("page%d", len(overlay))
		virtual, err := filepath.Abs(filepath.Join(root, "docs", name, "page.go"))
		rt.Must(t, err)
		overlay[virtual], args = filepath.Join(dir, name), append(args, "./docs/"+name)
		rt.Must(t, os.WriteFile(overlay[virtual], []byte(source), 0o600))
	}
	for file, text := range pages(t) {
		body := ""
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			code := text[at[2]:at[3]]
			located := fmt.Sprintf("//line %s:%d\n%s", filepath.Base(file), 1+strings.Count(text[:at[2]], "\n"), code)
			if strings.HasPrefix(code, "package ") {
				add(located)
			} else {
				body += located
			}
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, "package page\n"+body, 0)
		rt.Must(t, err)
		head := "package page\n"
		for _, ident := range parsed.Unresolved { // enough to spot the names of packages
			line := fmt.Sprintf("import %s %q\n", ident.Name, imports[ident.Name])
			if imports[ident.Name] != "" && strings.Contains(body, ident.Name+".") && !strings.Contains(head, line) {
				head += line
			}
		}
		add(head + body)
	}
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	rt.Must(t, err)
	rt.Must(t, os.WriteFile(args[2], encoded, 0o600))
	goTool(t, args...)
}
