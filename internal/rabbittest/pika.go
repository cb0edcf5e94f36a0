package rabbittest

import (
	"bytes"
	"context"
	"os/exec"
	"sync"
	"testing"
)

// Pika starts a Python script that uses the pika client. The function that it
// returns waits for the script's output. Without pika the test is skipped, except in CI.
func Pika(t testing.TB, script string, args ...string) (wait func() []byte) {
	t.Helper()
	const python = "/usr/bin/python3"
	if err := exec.CommandContext(t.Context(), python, "-c", "import pika").Run(); err != nil {
		Skip(t, "needs pika for "+python+": on Debian, install python3-pika")
	}
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, python, append([]string{script}, args...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	exited := sync.OnceValue(cmd.Wait)
	t.Cleanup(func() {
		cancel()
		_ = exited()
	})
	Must(t, cmd.Start())
	return func() []byte {
		t.Helper()
		if err := exited(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, &stderr)
		}
		return stdout.Bytes()
	}
}
