// Command test runs Warren's tests against RabbitMQ: the one at $AMQP_URL, or
// else a throwaway one that it starts on loopback and removes afterwards. That
// is an installed rabbitmq-server, or one from conda-forge. With none to be had,
// it runs the tests that need no server. At the end it says what was skipped.
// With $CI set, what would be skipped fails.
//
//	go run ./internal/cmd/test                     all tests, with -race
//	go run ./internal/cmd/test -run Delay ./broker  arguments for go test
//	go run ./internal/cmd/test -C DIR ./...        the same, in another module
//	go run ./internal/cmd/test exec COMMAND...     any command, with AMQP_URL set
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/warren/warren/internal/servers"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "test:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	isExec := len(args) > 1 && args[0] == "exec"

	if os.Getenv("AMQP_URL") == "" {
		node := &servers.RabbitMQ{Management: true}
		defer node.Remove()
		switch err := node.Start(ctx); {
		case err == nil:
			_ = os.Setenv("AMQP_URL", node.URL()) // neither name is one that Setenv refuses
			_ = os.Setenv("WARREN_TEST_MANAGEMENT_URL", node.ManagementURL())
		case errors.Is(err, servers.ErrUnavailable) && !isExec && os.Getenv("CI") == "":
			fmt.Printf("%v.\nRunning the tests that need no server.\n\n", err)
		default:
			return fmt.Errorf("%w\nor set AMQP_URL to a RabbitMQ of your own", err)
		}
	}
	if isExec {
		return command(ctx, ".", args[1:]...).Run()
	}
	return test(ctx, args)
}

// test runs go test with args in this module, or with none on every module.
func test(ctx context.Context, args []string) (err error) {
	modules := []string{"."}
	if len(args) == 0 {
		args = []string{"./..."}
		if modules, err = findModules(); err != nil {
			return err
		}
	} else if len(args) > 2 && args[0] == "-C" { // go test takes this only before all its other flags
		modules, args = args[1:2], args[2:]
	}
	skipped, err := os.CreateTemp("", "warren-skipped-")
	if err != nil {
		return err
	}
	defer os.Remove(skipped.Name())
	defer skipped.Close()

	line := slices.Concat([]string{"go", "test"}, testFlags(ctx), args)
	var errs []error
	for _, dir := range modules {
		cmd := command(ctx, dir, line...)
		cmd.Env = append(cmd.Environ(), "WARREN_TEST_SKIPPED="+skipped.Name())
		errs = append(errs, cmd.Run())
	}
	return errors.Join(append(errs, reportSkipped(skipped.Name()))...)
}

func testFlags(ctx context.Context) []string {
	flags := []string{"-count=1", "-timeout=40m"}
	if os.Getenv("AMQP_URL") != "" {
		flags = append(flags, "-p=1") // one package at a time: several of them load the machine on purpose
	}
	if cgo, _ := exec.CommandContext(ctx, "go", "env", "CGO_ENABLED").Output(); strings.TrimSpace(string(cgo)) == "0" && os.Getenv("CI") == "" {
		fmt.Println("Running without the race detector, which needs a C compiler.")
		return flags
	}
	return append(flags, "-race")
}

// findModules returns the directory of each module, the root first. The
// benchmarks are commands, and are left out.
func findModules() ([]string, error) {
	modules := []string{"."}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == "." || path == "go.mod":
			return err
		case entry.IsDir() && (path == "bench" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return filepath.SkipDir
		case entry.Name() == "go.mod":
			modules = append(modules, filepath.Dir(path))
		}
		return nil
	})
	return modules, err
}

func command(ctx context.Context, dir string, line ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	return cmd
}

// reportSkipped sums up a file in which each skipped test has left its reason.
func reportSkipped(path string) error {
	reasons, err := os.ReadFile(path)
	counts := map[string]int{}
	for reason := range strings.Lines(string(reasons)) {
		counts[reason]++
	}
	if len(counts) > 0 {
		fmt.Println("\nTests that were skipped, and how to run them:")
	}
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("%5d  %s", counts[reason], reason)
	}
	return err
}
