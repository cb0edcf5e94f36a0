package compat

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Each directory holds the Go blocks of one page, with the imports that they need.
func TestCodeInReleasedDocsCompiles(t *testing.T) {
	pages, err := filepath.Glob("testdata/*/docs/*")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	args := []string{"build"}
	for _, page := range pages {
		args = append(args, "./"+filepath.ToSlash(page))
	}
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Errorf("a program that follows a released manual no longer compiles: %v\n%s", err, out)
	}
}
