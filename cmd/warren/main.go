// Command warren is the operator's tool for Warren services: it lists, replays
// and exports dead letters, checks and applies topologies, and serves the
// console. It speaks AMQP to $AMQP_URL, and needs no management plugin. Its
// outbox commands use the database at $DATABASE_URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// commands returns the subcommands.
func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.withSource(a.dlqCommand()),
		a.withSource(a.consoleCommand()),
		a.withSource(a.statusCommand()),
		a.withSource(a.topologyCommand()),
		a.withSource(a.publishCommand()),
		a.outboxCommand(),
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // a second interrupt ends the process at once
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves early, like head, must not end a look halfway

	// A terminal that closes may hang up more than once, so this listens until the
	// process ends. Under nohup a hang-up stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// run runs one command line and returns its exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := group("warren", "Look after the queues and dead letters of RabbitMQ services", a.commands()...)
	root.Long = root.Short + `.

The broker is the one in $AMQP_URL, or else in the Spring file given with -f, or
else localhost. WARREN_BROKER_* variables add TLS files and the like.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 needs attention (letters stayed,
nothing matched, the broker differs from the topology), 4 someone else is using
the queue, 130 interrupted.`
	root.SilenceErrors, root.SilenceUsage = true, true
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "write the result as JSON")
	readFlagsAsSettings(root)
	root.SetArgs(args)
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	started := false // until then, an error is about the command line
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	a.close()
	if err == nil {
		return 0
	}
	if errors.Is(err, syscall.EPIPE) && errors.As(err, new(*fs.PathError)) { // of the output, not of the broker's socket
		return exitPipe
	}
	code := exitCode(err)
	if !started {
		code = exitUsage
	} else if ctx.Err() != nil {
		code, err = exitInterrupted, errors.New("interrupted")
	}
	a.note("warren: %s", block(err.Error()))
	if code == exitUsage {
		a.note("See '%s --help'.", cmd.CommandPath())
	}
	return code
}

// group returns a command that only holds others. A misspelled one is an error.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if like := cmd.SuggestionsFor(args[0]); len(like) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], like[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}
