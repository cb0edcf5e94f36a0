package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
)

// openTerminal returns a terminal, and the keyboard that types into it.
func openTerminal(t *testing.T) (terminal *os.File, keyboard io.Writer) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	rabbittest.Must(t, err)
	t.Cleanup(func() { _ = master.Close() })
	rabbittest.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	rabbittest.Must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	rabbittest.Must(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	return terminal, master
}

// atQuestion is a standard error that calls itself when a question is written to it.
type atQuestion func()

func (f atQuestion) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "[y/N]") {
		f()
	}
	return len(p), nil
}

func TestDiscardDeletesOnlyWhatItShowed(t *testing.T) {
	b, _, dlq := withLetters(t, slices.Repeat([]string{"declined"}, 60)...)
	terminal, keyboard := openTerminal(t)
	var stdout strings.Builder
	a := &app{stdin: terminal, stdout: &stdout, stderr: atQuestion(func() {
		_, err := deadletter.Queue{Broker: b, Name: dlq}.Replay(t.Context(), deadletter.Filter{Limit: 30}, deadletter.ReplayOptions{})
		rabbittest.Must(t, err)
		rabbittest.Must(t, b.Publish(t.Context(), slices.Repeat([]*broker.Message{{RoutingKey: dlq}}, 25)...))
		fmt.Fprintln(keyboard, "y")
	})}
	if code := a.run(t.Context(), []string{"dlq", "discard", "--all", dlq}); code != 0 || stdout.String() != "Discarded 30 letters.\n" {
		t.Errorf("exit code %d: %s", code, &stdout)
	}
	rabbittest.AwaitDepth(t, b, dlq, 25)
}
