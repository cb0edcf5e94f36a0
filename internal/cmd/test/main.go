// Command test runs Warren's tests against RabbitMQ: the one at $AMQP_URL, or
// else a throwaway one that it starts on loopback and removes afterwards.
//
//	go run ./internal/cmd/test                     all tests, with -race
//	go run ./internal/cmd/test -run Delay ./broker  arguments for go test
//	go run ./internal/cmd/test exec COMMAND...     any command, with AMQP_URL set
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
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
	switch {
	case len(args) == 0:
		args = []string{"./..."}
		fallthrough
	case args[0] != "exec" || len(args) == 1:
		// One package at a time: several of them load the machine on purpose.
		args = append([]string{"go", "test", "-race", "-count=1", "-p=1", "-timeout=40m"}, args...)
	default:
		args = args[1:]
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if os.Getenv("AMQP_URL") == "" {
		node := &servers.RabbitMQ{Management: true}
		defer node.Remove()
		if err := node.Start(ctx); err != nil {
			return fmt.Errorf("%w\nor set AMQP_URL to a RabbitMQ of your own", err)
		}
		cmd.Env = append(os.Environ(), "AMQP_URL="+node.URL(), "WARREN_TEST_MANAGEMENT_URL="+node.ManagementURL())
	}
	return cmd.Run()
}
