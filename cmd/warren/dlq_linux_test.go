package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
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

func TestAHangUpStopsAReplayAsCleanlyAsCtrlC(t *testing.T) {
	const variable = "TEST_COMMAND_LINE"
	if line := os.Getenv(variable); line != "" {
		os.Args = strings.Fields(line)
		main()
	}
	// Under nohup, the child would otherwise inherit an ignored signal.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, unix.SIGHUP)
	defer signal.Stop(hangUps)

	b, work, dlq := withLetters(t, slices.Repeat([]string{"declined"}, 100)...)
	q := deadletter.Queue{Broker: b, Name: dlq}
	ids := func() (ids []string) {
		rabbittest.Must(t, q.Browse(t.Context(), deadletter.Filter{}, func(l *deadletter.Letter) error { ids = append(ids, l.ID); return nil }))
		return ids
	}
	before := ids()
	var stdout strings.Builder
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout = append(os.Environ(), variable+"=warren dlq replay --all --rate 1 "+dlq), &stdout
	rabbittest.Must(t, child.Start())
	rabbittest.Eventually(t, "the replay is under way", func() bool {
		state, _ := b.InspectQueue(t.Context(), work)
		return state.Messages > 0
	})
	for range 2 { // the shell and the kernel each send one
		_ = child.Process.Signal(unix.SIGHUP)
	}
	_ = child.Wait()
	var sent int
	if _, err := fmt.Sscanf(stdout.String(), "Replayed %d", &sent); err != nil || child.ProcessState.ExitCode() != exitInterrupted {
		t.Fatalf("%v: %s", child.ProcessState, &stdout)
	}
	if after := ids(); !slices.Equal(after, before[sent:]) {
		t.Errorf("after %d were sent, the queue has %v", sent, after)
	}
}
