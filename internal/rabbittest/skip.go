package rabbittest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/warren/warren/internal/servers"
)

// Skip skips a test that needs something which this machine lacks. The reason
// says how to get it. In CI the test fails instead.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	// The test command names a file here, and sums it up at the end.
	if path := os.Getenv("WARREN_TEST_SKIPPED"); path != "" {
		f, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
		Must(t, err)
		firstLine, _, _ := strings.Cut(reason, "\n")
		_, err = fmt.Fprintln(f, firstLine)
		Must(t, errors.Join(err, f.Close()))
	}
	t.Skip(reason)
}

// MustStart is [Must] for the start of a throwaway server. If the machine has no
// such server, it calls [Skip].
func MustStart(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrUnavailable) {
		Skip(t, err.Error())
	}
	Must(t, err)
}
